// Products with quantized weights. A block of weights gives a term from exact integers, and an output takes
// its terms from left to right with one fused step each.
#pragma once

#include "product.cuh"

namespace quantized {

template <class F> constexpr int groups = inputCols / F::groupCols;  // in a piece
// A term has one sum or two. The second is that of the mins. With F::groupD it is that of the piece's second group, and the two
// take a fused step each.
template <class F> constexpr bool hasSecond = F::dMin != 0 || F::groupD;
template <class F> constexpr int termPieces = F::groupD ? 1 : F::blockCols / inputCols;

// Unpacked is a piece that is ready for any number of tokens.
template <class F> struct Unpacked {
  uint4 quants[inputSteps];
  int4 scales[groups<F>], mins[groups<F>];
  float4 factors, secondFactors;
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
  w.factors = factorsOf<F>(p, 0);
  if constexpr (F::dMin != 0) w.secondFactors = minFactorsOf<F>(p);
  if constexpr (F::groupD) w.secondFactors = factorsOf<F>(p, 1);
  return w;
}

// Sums are the integers that a block's factors multiply, for a quad of rows.
struct Sums {
  int4 scaled, second;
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
    int4 &sum = F::groupD && group == 1 ? sums.second : sums.scaled;
    sum = multiplyAdd(F::Scale::exists ? w.scales[group] : ones, make_int4(x, y, z, u), sum);
    if constexpr (F::dMin != 0) {
      int4 inputSums = make_int4(inputSum, inputSum, inputSum, inputSum);
      sums.second = multiplyAdd(F::Min::exists ? w.mins[group] : ones, inputSums, sums.second);
    }
  }
}

// addTerm adds a block's product with an input of that scale to total.
template <class F> DEVICE float addTerm(float total, float scale, int scaled, float factor, int second, float secondFactor) {
  if constexpr (F::groupD) {
    return fmaf(float(second) * secondFactor, scale, fmaf(float(scaled) * factor, scale, total));
  } else {
    return fmaf(F::dMin != 0 ? fmaf(float(scaled), factor, float(second) * secondFactor) : float(scaled) * factor, scale, total);
  }
}

template <class F> DEVICE float4 addTerms(float4 totals, float scale, const Sums &s, const Unpacked<F> &w) {
  float4 secondFactors = hasSecond<F> ? w.secondFactors : splat(0);
  return make_float4(addTerm<F>(totals.x, scale, s.scaled.x, w.factors.x, s.second.x, secondFactors.x),
                     addTerm<F>(totals.y, scale, s.scaled.y, w.factors.y, s.second.y, secondFactors.y),
                     addTerm<F>(totals.z, scale, s.scaled.z, w.factors.z, s.second.z, secondFactors.z),
                     addTerm<F>(totals.w, scale, s.scaled.w, w.factors.w, s.second.w, secondFactors.w));
}

// few is bound by memory, so all threads read one tile, a piece each. Only the last step of each block of
// weights must be in order: a thread for each output takes those from shared memory.
template <class F> DEVICE void few(const Products &a) {
  constexpr int roundPieces = blockThreads / tileQuads, roundBlocks = roundPieces / termPieces<F>;
  alignas(16) __shared__ int scaled[fewTokens][roundPieces][tileRows], second[fewTokens][roundPieces][tileRows];
  alignas(16) __shared__ float factors[roundBlocks][tileRows], secondFactors[roundBlocks][tileRows];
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
    prefetchCols<F>(tile, (first + roundPieces) * inputCols, roundPieces * inputCols, a.cols);
    if (piece < count) {
      auto inputOf = [&](int token) { return a.inputs[int64_t(p.in[firstToken + token]) * pieces + first + piece]; };
      Input in = inputOf(0);  // is on its way while the weights are
      Unpacked<F> w = unpack<F>(pieceOf<F>(tile, first, piece, quad));
      if (piece % termPieces<F> == 0) {
        store(&factors[piece / termPieces<F>][4 * quad], w.factors);
        if constexpr (hasSecond<F>) store(&secondFactors[piece / termPieces<F>][4 * quad], w.secondFactors);
      }
#pragma unroll 1
      for (int token = 0; token < tokens; token++) {
        if (token > 0) in = inputOf(token);
        Sums sums = {};
        addPiece(sums, w, in);
        store(&scaled[token][piece][4 * quad], sums.scaled);
        if constexpr (hasSecond<F>) store(&second[token][piece][4 * quad], sums.second);
        if (quad == 0) scales[token][piece] = in.scale;
      }
    }
    __syncthreads();
    if (ownToken < tokens) {
#pragma unroll(termPieces<F> == 1 ? 4 : 1)
      for (int block = 0; block < count / termPieces<F>; block++) {
        int blockScaled = 0, blockSecond = 0;
#pragma unroll
        for (int i = 0; i < termPieces<F>; i++) {
          blockScaled += scaled[ownToken][block * termPieces<F> + i][ownRow];
          if constexpr (hasSecond<F>) blockSecond += second[ownToken][block * termPieces<F> + i][ownRow];
        }
        total = addTerm<F>(total, scales[ownToken][block * termPieces<F>], blockScaled, factors[block][ownRow], blockSecond,
                           hasSecond<F> ? secondFactors[block][ownRow] : 0);
      }
    }
    __syncthreads();
  }
  if (ownToken < tokens) p.finish(firstToken + ownToken, blockIdx.y * tileRows + ownRow, total);
}

// many is bound by arithmetic, so the block unpacks weights into shared memory once for all its tokens.
template <class F> DEVICE void many(const Products &a) {
  constexpr int roundPieces = blockThreads / manyQuads;
  static_assert(roundPieces % termPieces<F> == 0, "a round is whole blocks of weights");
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
      for (int start = 0; start < count; start += termPieces<F>) {
        Sums sums[threadTokens] = {};
#pragma unroll 1
        for (int i = 0; i < termPieces<F>; i++) {
          Unpacked<F> w = weights[start + i][quad].piece;
#pragma unroll
          for (int token = 0; token < threadTokens; token++) {
            Input in = inputs[ownToken + token][start + i];
            addPiece(sums[token], w, in);
          }
        }
#pragma unroll
        for (int token = 0; token < threadTokens; token++) {
          totals[token] = addTerms(totals[token], inputs[ownToken + token][start].scale, sums[token], weights[start][quad].piece);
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
