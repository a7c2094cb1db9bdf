// Products with quantized weights. A group gives a term from exact integers, and an output takes its
// terms from left to right with one fused step each.
#pragma once

#include "product.cuh"

namespace quantized {

template <class F> constexpr int groups = inputCols / F::groupCols;  // in a piece

// Unpacked is a piece that is ready for any number of tokens.
template <class F> struct Unpacked {
  uint4 quants[inputSteps];
  float4 scales[groups<F>], offsets[groups<F>];
};

template <class F> DEVICE Unpacked<F> unpack(Piece p) {
  Unpacked<F> w;
#pragma unroll
  for (int step = 0; step < inputSteps; step++) w.quants[step] = quantsOf<F>(p, step);
#pragma unroll
  for (int group = 0; group < groups<F>; group++) {
    w.scales[group] = scalesOf<F>(p, group);
    if constexpr (F::dMin != 0) w.offsets[group] = offsetsOf<F>(p, group);
  }
  return w;
}

// termsOf returns a group's product with the input, before the input's scale.
template <class F> DEVICE float4 termsOf(const Unpacked<F> &w, const Input &in, int group) {
  constexpr int steps = F::groupCols / 4;
  int inputSum = groups<F> == 1 ? in.sums[0] + in.sums[1] : in.sums[group];
  int x = -F::zero * inputSum, y = x, z = x, u = x;
#pragma unroll
  for (int i = 0; i < steps; i++) {
    uint4 q = w.quants[group * steps + i];
    int activations = in.quants[group * steps + i];
    x = __dp4a(int(q.x), activations, x);
    y = __dp4a(int(q.y), activations, y);
    z = __dp4a(int(q.z), activations, z);
    u = __dp4a(int(q.w), activations, u);
  }
  float4 terms = make_float4(x, y, z, u) * w.scales[group];
  if constexpr (F::dMin != 0) terms = fma4(w.offsets[group], inputSum, terms);
  return terms;
}

// few is bound by memory, so the whole block reads one tile, a piece for each thread. Only the last step
// of each group must be in order: a thread for each output takes those from shared memory.
template <class F> DEVICE void few(const Products &a) {
  constexpr int roundPieces = blockThreads / tileQuads;
  __shared__ float4 terms[fewTokens][groups<F>][roundPieces][tileQuads];
  __shared__ float scales[fewTokens][roundPieces];

  const Product &p = a.each[blockIdx.z];
  int firstToken = blockIdx.x * fewTokens, tokens = min(fewTokens, p.tokens - firstToken);
  if (tokens <= 0 || int(blockIdx.y) >= p.tiles) return;
  const uint8_t *tile = tileOf<F>(p.weights, blockIdx.y, a.cols);
  int pieces = int(a.cols) / inputCols, piece = threadIdx.x / tileQuads, quad = threadIdx.x % tileQuads;
  int ownToken = threadIdx.x / tileRows, ownRow = threadIdx.x % tileRows;

  float total = 0;
  for (int first = 0; first < pieces; first += roundPieces) {
    int count = min(roundPieces, pieces - first);
    if (piece < count) {
      Unpacked<F> w = unpack<F>(pieceOf<F>(tile, first, piece, quad));
#pragma unroll 1
      for (int token = 0; token < tokens; token++) {
        Input in = a.inputs[int64_t(p.in[firstToken + token]) * pieces + first + piece];
#pragma unroll
        for (int group = 0; group < groups<F>; group++) terms[token][group][piece][quad] = termsOf(w, in, group);
        if (quad == 0) scales[token][piece] = in.scale;
      }
    }
    __syncthreads();
    if (ownToken < tokens) {
#pragma unroll 4
      for (int i = 0; i < count; i++) {
#pragma unroll
        for (int group = 0; group < groups<F>; group++) {
          total = fmaf(reinterpret_cast<const float *>(terms[ownToken][group][i])[ownRow], scales[ownToken][i], total);
        }
      }
    }
    __syncthreads();
  }
  if (ownToken < tokens) p.finish(firstToken + ownToken, blockIdx.y * tileRows + ownRow, total);
}

// many is bound by arithmetic, so the block unpacks weights into shared memory once for all its tokens.
template <class F> DEVICE void many(const Products &a) {
  constexpr int roundPieces = blockThreads / manyQuads;
  // Unpacked has an even number of 16-byte words. One more spreads neighbours over the banks.
  struct Padded {
    Unpacked<F> piece;
    uint4 padding;
  };
  __shared__ Padded weights[roundPieces][manyQuads];
  __shared__ Input inputs[manyTokens][roundPieces];

  const Product &p = a.each[blockIdx.z];
  int firstToken = blockIdx.x * manyTokens, tokens = min(manyTokens, p.tokens - firstToken);
  if (tokens <= 0 || int(blockIdx.y) * manyTiles >= p.tiles) return;
  int pieces = int(a.cols) / inputCols, piece = threadIdx.x / manyQuads, quad = threadIdx.x % manyQuads;
  int tileIndex = blockIdx.y * manyTiles + quad / tileQuads, ownToken = piece * threadTokens;
  bool hasRows = tileIndex < p.tiles;
  const uint8_t *tile = tileOf<F>(p.weights, tileIndex, a.cols);

  float4 totals[threadTokens] = {};
  for (int first = 0; first < pieces; first += roundPieces) {
    int count = min(roundPieces, pieces - first);
    if (hasRows && piece < count) weights[piece][quad].piece = unpack<F>(pieceOf<F>(tile, first, piece, quad % tileQuads));
#pragma unroll
    for (int i = threadIdx.x; i < manyTokens * roundPieces; i += blockThreads) {
      // Places beyond the last token repeat it, so that the loop below need not ask.
      int64_t row = p.in[firstToken + min(i / roundPieces, tokens - 1)];
      if (i % roundPieces < count) inputs[i / roundPieces][i % roundPieces] = a.inputs[row * pieces + first + i % roundPieces];
    }
    __syncthreads();
    if (hasRows && ownToken < tokens) {
#pragma unroll 1
      for (int i = 0; i < count; i++) {
        Unpacked<F> w = weights[i][quad].piece;
#pragma unroll
        for (int token = 0; token < threadTokens; token++) {
          Input in = inputs[ownToken + token][i];
#pragma unroll
          for (int group = 0; group < groups<F>; group++) totals[token] = fma4(termsOf(w, in, group), in.scale, totals[token]);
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

}  // namespace quantized
