// Products with quantized weights. A block of weights gives a term from exact integers, and an output takes
// its terms from left to right with one fused step each.
#pragma once

#include "product.cuh"

namespace quantized {

template <class F> constexpr int groups = inputCols / F::groupCols;  // in a piece
template <class F> constexpr int blockPieces = F::blockCols / inputCols;

// Unpacked is a piece that is ready for any number of tokens.
template <class F> struct Unpacked {
  uint4 quants[inputSteps];
  int4 scales[groups<F>], mins[groups<F>];
  float4 factors, minFactors;
};

template <class F> DEVICE Unpacked<F> unpack(Piece p) {
  Unpacked<F> w;
#pragma unroll
  for (int step = 0; step < inputSteps; step++) w.quants[step] = quantsOf<F>(p, step);
#pragma unroll
  for (int group = 0; group < groups<F>; group++) {
    if constexpr (F::Scale::exists) w.scales[group] = scalesOf<F>(p, group);
    if constexpr (F::Min::exists) w.mins[group] = minsOf<F>(p, group);
  }
  w.factors = factorsOf<F>(p);
  if constexpr (F::dMin != 0) w.minFactors = minFactorsOf<F>(p);
  return w;
}

// Sums are the integers that a block's factors multiply, for a quad of rows.
struct Sums {
  int4 scaled, mins;
};

DEVICE int4 multiplyAdd(int4 a, int4 b, int4 c) {
  return make_int4(a.x * b.x + c.x, a.y * b.y + c.y, a.z * b.z + c.z, a.w * b.w + c.w);
}

// addPiece adds a piece's product with the input to the sums of its block.
template <class F> DEVICE void addPiece(Sums &sums, const Unpacked<F> &w, const Input &in) {
  constexpr int steps = F::groupCols / 4;
  const int4 ones = make_int4(1, 1, 1, 1);
#pragma unroll
  for (int group = 0; group < groups<F>; group++) {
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
    sums.scaled = multiplyAdd(F::Scale::exists ? w.scales[group] : ones, make_int4(x, y, z, u), sums.scaled);
    sums.mins = multiplyAdd(F::Min::exists ? w.mins[group] : ones, make_int4(inputSum, inputSum, inputSum, inputSum), sums.mins);
  }
}

// termOf returns a block's product with the input, before the input's scale.
template <class F> DEVICE float termOf(int scaled, float factor, int mins, float minFactor) {
  return F::dMin != 0 ? fmaf(float(scaled), factor, float(mins) * minFactor) : float(scaled) * factor;
}

template <class F> DEVICE float4 termsOf(const Sums &s, const Unpacked<F> &w) {
  float4 minFactors = F::dMin != 0 ? w.minFactors : splat(0);
  return make_float4(termOf<F>(s.scaled.x, w.factors.x, s.mins.x, minFactors.x),
                     termOf<F>(s.scaled.y, w.factors.y, s.mins.y, minFactors.y),
                     termOf<F>(s.scaled.z, w.factors.z, s.mins.z, minFactors.z),
                     termOf<F>(s.scaled.w, w.factors.w, s.mins.w, minFactors.w));
}

// few is bound by memory, so all threads read one tile, a piece each. Only the last step of each block of
// weights must be in order: a thread for each output takes those from shared memory.
template <class F> DEVICE void few(const Products &a) {
  constexpr int roundPieces = blockThreads / tileQuads, roundBlocks = roundPieces / blockPieces<F>;
  constexpr bool hasMin = F::dMin != 0;
  alignas(16) __shared__ int scaled[fewTokens][roundPieces][tileRows], mins[fewTokens][roundPieces][tileRows];
  alignas(16) __shared__ float factors[roundBlocks][tileRows], minFactors[roundBlocks][tileRows];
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
      if (piece % blockPieces<F> == 0) {
        store(&factors[piece / blockPieces<F>][4 * quad], w.factors);
        if constexpr (hasMin) store(&minFactors[piece / blockPieces<F>][4 * quad], w.minFactors);
      }
#pragma unroll 1
      for (int token = 0; token < tokens; token++) {
        Input in = a.inputs[int64_t(p.in[firstToken + token]) * pieces + first + piece];
        Sums sums = {};
        addPiece(sums, w, in);
        store(&scaled[token][piece][4 * quad], sums.scaled);
        if constexpr (hasMin) store(&mins[token][piece][4 * quad], sums.mins);
        if (quad == 0) scales[token][piece] = in.scale;
      }
    }
    __syncthreads();
    if (ownToken < tokens) {
#pragma unroll(blockPieces<F> == 1 ? 4 : 1)
      for (int block = 0; block < count / blockPieces<F>; block++) {
        int blockScaled = 0, blockMins = 0;
#pragma unroll
        for (int i = 0; i < blockPieces<F>; i++) {
          blockScaled += scaled[ownToken][block * blockPieces<F> + i][ownRow];
          if constexpr (hasMin) blockMins += mins[ownToken][block * blockPieces<F> + i][ownRow];
        }
        float term = termOf<F>(blockScaled, factors[block][ownRow], blockMins, hasMin ? minFactors[block][ownRow] : 0);
        total = fmaf(term, scales[ownToken][block * blockPieces<F>], total);
      }
    }
    __syncthreads();
  }
  if (ownToken < tokens) p.finish(firstToken + ownToken, blockIdx.y * tileRows + ownRow, total);
}

// many is bound by arithmetic, so the block unpacks weights into shared memory once for all its tokens.
template <class F> DEVICE void many(const Products &a) {
  constexpr int roundPieces = blockThreads / manyQuads;
  static_assert(roundPieces % blockPieces<F> == 0, "a round is whole blocks of weights");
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
      for (int start = 0; start < count; start += blockPieces<F>) {
        Sums sums[threadTokens] = {};
#pragma unroll 1
        for (int i = 0; i < blockPieces<F>; i++) {
          Unpacked<F> w = weights[start + i][quad].piece;
#pragma unroll
          for (int token = 0; token < threadTokens; token++) {
            Input in = inputs[ownToken + token][start + i];
            addPiece(sums[token], w, in);
          }
        }
#pragma unroll
        for (int token = 0; token < threadTokens; token++) {
          totals[token] = fma4(termsOf(sums[token], weights[start][quad].piece), inputs[ownToken + token][start].scale, totals[token]);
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
