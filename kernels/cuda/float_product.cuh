// Products with float weights. An output takes one fused step for each column, from left to right.
#pragma once

#include "product.cuh"

namespace floats {

// addSteps goes on with an output's chain, four columns in a step. Its weights lie tileRows apart. It keeps some steps in
// registers, since the compiler would load each number only just before its turn.
DEVICE float addSteps(float total, const float *weights, const float4 *inputs, int steps) {
  constexpr int held = 4;
  float4 w[held], x[held];
  auto hold = [&](int i) {
    const float *at = weights + 4 * i * tileRows;
    w[i] = make_float4(at[0], at[tileRows], at[2 * tileRows], at[3 * tileRows]), x[i] = inputs[i];
  };
  auto add = [&](int i) { total = fmaf(w[i].w, x[i].w, fmaf(w[i].z, x[i].z, fmaf(w[i].y, x[i].y, fmaf(w[i].x, x[i].x, total)))); };
#pragma unroll
  for (int i = 0; i < held; i++) hold(i);
#pragma unroll 1
  for (int step = held; step < steps; step += held) {
    weights += 4 * held * tileRows, inputs += held;
#pragma unroll
    for (int i = 0; i < held; i++) add(i), hold(i);
  }
#pragma unroll
  for (int i = 0; i < held; i++) add(i);
  return total;
}

// few is bound by the chain of each output. So half of the block only reads the tile, a round ahead of the half that owns the outputs.
template <class F> DEVICE void few(const Products &a) {
  constexpr int readers = blockThreads - fewTokens * tileRows, threadLoads = 8, loadCols = readers / tileQuads;
  constexpr int roundCols = threadLoads * loadCols, roundSteps = roundCols / 4, inputLoads = fewTokens * roundSteps / readers;
  constexpr int prefetchedCols = 4 * roundCols;
  __shared__ float4 weights[2][roundCols][tileQuads];
  __shared__ float4 inputs[2][fewTokens * roundSteps];

  const Product &p = a.each[blockIdx.z];
  int firstToken = blockIdx.x * fewTokens, tokens = min(fewTokens, p.tokens - firstToken), cols = a.cols;
  if (tokens <= 0 || int(blockIdx.y) >= p.tiles) return;
  const uint8_t *tile = tileOf<F>(p.weights, blockIdx.y, cols);
  bool isReader = threadIdx.x < readers;
  int col = threadIdx.x / tileQuads, quad = threadIdx.x % tileQuads, step = threadIdx.x % roundSteps;
  int ownToken = (int(threadIdx.x) - readers) / tileRows, ownRow = threadIdx.x % tileRows;

  prefetchCols<F>(tile, 0, prefetchedCols, cols);
  const float *sources[inputLoads];
#pragma unroll
  for (int i = 0; i < inputLoads; i++) {
    sources[i] = a.floats[p.in[firstToken + min(int(i * readers + threadIdx.x) / roundSteps, tokens - 1)]] + 4 * step;
  }
  float4 ahead[threadLoads] = {}, inputsAhead[inputLoads] = {};
  auto readAhead = [&](int first) {
#pragma unroll
    for (int i = 0; i < threadLoads; i++) {
      if (first + i * loadCols < cols) ahead[i] = floatWeights<F>(tile, first + i * loadCols + col, quad);
    }
#pragma unroll
    for (int i = 0; i < inputLoads; i++) {
      if (first + 4 * step < cols) inputsAhead[i] = load<float4>(sources[i] + first);
    }
  };
  if (isReader) readAhead(0);
  float total = 0;
  for (int first = 0, side = 0; first < cols; first += roundCols, side ^= 1) {
    if (isReader) {
#pragma unroll
      for (int i = 0; i < threadLoads; i++) weights[side][i * loadCols + col][quad] = ahead[i];
#pragma unroll
      for (int i = 0; i < inputLoads; i++) inputs[side][i * readers + threadIdx.x] = inputsAhead[i];
      readAhead(first + roundCols);
      prefetchCols<F>(tile, first + prefetchedCols, roundCols, cols);
    }
    __syncthreads();
    if (!isReader && ownToken < tokens) {
      const float *column = reinterpret_cast<const float *>(weights[side]) + ownRow;
      total = addSteps(total, column, inputs[side] + ownToken * roundSteps, min(roundCols, cols - first) / 4);
    }
  }
  if (!isReader && ownToken < tokens) p.finish(firstToken + ownToken, blockIdx.y * tileRows + ownRow, total);
}

template <class F> DEVICE void many(const Products &a) {
  constexpr int roundCols = inputCols, steps = roundCols / 4, loadCols = blockThreads / manyQuads;
  __shared__ float4 weights[roundCols][manyQuads];
  __shared__ float4 inputs[manyTokens][steps];

  const Product &p = a.each[blockIdx.z];
  int firstToken = blockIdx.x * manyTokens, tokens = min(manyTokens, p.tokens - firstToken), cols = a.cols;
  if (tokens <= 0 || int(blockIdx.y) * manyTiles >= p.tiles) return;
  int col = threadIdx.x / manyQuads, quad = threadIdx.x % manyQuads;
  int tileIndex = blockIdx.y * manyTiles + quad / tileQuads, ownToken = col * threadTokens;
  bool hasRows = tileIndex < p.tiles;
  const uint8_t *tile = tileOf<F>(p.weights, tileIndex, cols);

  float4 totals[threadTokens] = {};
  for (int first = 0; first < cols; first += roundCols) {
#pragma unroll
    for (int i = 0; i < roundCols; i += loadCols) {
      if (hasRows) weights[i + col][quad] = floatWeights<F>(tile, first + i + col, quad % tileQuads);
    }
#pragma unroll
    for (int i = threadIdx.x; i < manyTokens * steps; i += blockThreads) {
      // Places beyond the last token repeat it, so that the loop below need not ask.
      inputs[i / steps][i % steps] =
          load<float4>(a.floats[p.in[firstToken + min(i / steps, tokens - 1)]] + first + i % steps * 4);
    }
    __syncthreads();
    if (hasRows && ownToken < tokens) {
#pragma unroll 2
      for (int step = 0; step < steps; step++) {
#pragma unroll
        for (int token = 0; token < threadTokens; token++) {
          float4 x = inputs[ownToken + token][step];
#pragma unroll
          for (int i = 0; i < 4; i++) totals[token] = fma4(weights[4 * step + i][quad], element(x, i), totals[token]);
        }
      }
    }
    __syncthreads();
  }
#pragma unroll
  for (int token = 0; token < threadTokens; token++) {
    if (hasRows && ownToken + token < tokens)
      p.finish(firstToken + ownToken + token, 4 * (blockIdx.y * manyQuads + quad), totals[token]);
  }
}

}  // namespace floats
