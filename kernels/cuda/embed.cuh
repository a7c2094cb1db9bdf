// Looking tokens up in a packed matrix.
#pragma once

#include "weights.cuh"

struct Embedding {
  Rows out;
  const uint8_t *table;
  RowList tokens;
  int cols;
  float scale;
};

namespace floats {

template <class F> DEVICE void embed(const Embedding &a) {
  int row = a.tokens[blockIdx.x], col = threadCol();
  if (col >= a.cols) return;
  const uint8_t *tile = tileOf<F>(a.table, row / tileRows, a.cols);
  auto weight = [&](int i) { return element(floatWeights<F>(tile, col + i, row % tileRows / 4), row % 4); };
  store(a.out[blockIdx.x] + col, make_float4(weight(0), weight(1), weight(2), weight(3)) * splat(a.scale));
}

}  // namespace floats

namespace quantized {

template <class F> DEVICE void embed(const Embedding &a) {
  int row = a.tokens[blockIdx.x], col = threadCol();
  if (col >= a.cols) return;
  Piece p = pieceOf<F>(tileOf<F>(a.table, row / tileRows, a.cols), 0, col / inputCols, row % tileRows / 4);
  int group = col % inputCols / F::groupCols;
  uint32_t quants = element(quantsOf<F>(p, col % inputCols / 4), row % 4);
  auto quant = [&](int i) { return float(int8_t(quants >> 8 * i) - F::zero); };
  float scale = element(factorsOf<F>(p, group), row % 4) * element(scalesOf<F>(p, group), row % 4);
  float4 weights = make_float4(quant(0), quant(1), quant(2), quant(3)) * splat(scale);
  if constexpr (F::dMin != 0) {
    weights = weights + splat(element(minFactorsOf<F>(p), row % 4) * element(minsOf<F>(p, group), row % 4));
  }
  store(a.out[blockIdx.x] + col, weights * splat(a.scale));
}

}  // namespace quantized
