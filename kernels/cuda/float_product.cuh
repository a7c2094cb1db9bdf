// Products with float weights. An output takes one fused step for each column, from left to right.
#pragma once

#include "product.cuh"

namespace floats {

// few has the whole block read one tile, a round ahead of the threads that own an output.
template <class F> DEVICE void few(const Products &a) {
  constexpr int threadLoads = 8, loadCols = blockThreads / tileQuads, roundCols = threadLoads * loadCols;
  constexpr int roundSteps = roundCols / 4, inputLoads = fewTokens * roundSteps / blockThreads;
  __shared__ float4 weights[roundCols][tileQuads];
  __shared__ float4 inputs[fewTokens * roundSteps];

  const Product &p = a.each[blockIdx.z];
  int firstToken = blockIdx.x * fewTokens, tokens = min(fewTokens, p.tokens - firstToken), cols = a.cols;
  if (tokens <= 0 || int(blockIdx.y) >= p.tiles) return;
  const uint8_t *tile = tileOf<F>(p.weights, blockIdx.y, cols);
  int col = threadIdx.x / tileQuads, quad = threadIdx.x % tileQuads;
  int ownToken = threadIdx.x / tileRows, ownRow = threadIdx.x % tileRows;

  float4 ahead[threadLoads] = {}, inputsAhead[inputLoads] = {};
  auto readAhead = [&](int first) {
#pragma unroll
    for (int i = 0; i < threadLoads; i++) {
      if (first + i * loadCols < cols) ahead[i] = floatWeights<F>(tile, first + i * loadCols + col, quad);
    }
#pragma unroll
    for (int i = 0; i < inputLoads; i++) {
      int place = i * blockThreads + threadIdx.x, token = place / roundSteps, at = first + 4 * (place % roundSteps);
      if (token < tokens && at < cols) inputsAhead[i] = load<float4>(a.floats[p.in[firstToken + token]] + at);
    }
    prefetchCols<F>(tile, first + roundCols, roundCols, cols);
  };
  readAhead(0);
  float total = 0;
  for (int first = 0; first < cols; first += roundCols) {
    int steps = min(roundCols, cols - first) / 4;
#pragma unroll
    for (int i = 0; i < threadLoads; i++) weights[i * loadCols + col][quad] = ahead[i];
#pragma unroll
    for (int i = 0; i < inputLoads; i++) inputs[i * blockThreads + threadIdx.x] = inputsAhead[i];
    __syncthreads();
    readAhead(first + roundCols);
    if (ownToken < tokens) {
#pragma unroll 16
      for (int step = 0; step < steps; step++) {
        const float *w = reinterpret_cast<const float *>(weights[4 * step]) + ownRow;
        float4 x = inputs[ownToken * roundSteps + step];
        total = fmaf(w[3 * tileRows], x.w, fmaf(w[2 * tileRows], x.z, fmaf(w[tileRows], x.y, fmaf(w[0], x.x, total))));
      }
    }
    __syncthreads();
  }
  if (ownToken < tokens) p.finish(firstToken + ownToken, blockIdx.y * tileRows + ownRow, total);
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
