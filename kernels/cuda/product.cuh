// What all matrix products share. The grid's x is runs of tokens, so that blocks which read the same
// weights run together, its y is runs of tiles, and its z is products.
#pragma once

#include "weights.cuh"

constexpr int maxProducts = 32;
constexpr int fewTokens = 4;  // in a block of a kernel for few, which takes one tile

// In a kernel for many, each thread has a quad of rows for threadTokens tokens.
constexpr int manyTokens = 32;
constexpr int manyTiles = 4;
constexpr int manyQuads = manyTiles * tileQuads;
constexpr int threadTokens = manyTokens * manyQuads / blockThreads;

// Product multiplies row in[i] of the inputs into row out[i] of outputs, for each of tokens.
struct Product {
  const uint8_t *weights;
  const float *bias;  // may be null
  Rows outputs;
  RowList in, out;
  int tiles, tokens;
  float scale;

  DEVICE void finish(int token, int row, float total) const {
    total *= scale;
    outputs[out[token]][row] = bias ? total + bias[row] : total;
  }

  DEVICE void finish(int token, int row, float4 totals) const {
    totals = totals * splat(scale);
    store(outputs[out[token]] + row, bias ? totals + load<float4>(bias + row) : totals);
  }
};

// Products have the same weight type and columns.
struct Products {
  Rows floats;          // the inputs of float weights
  const Input *inputs;  // those of quantized ones
  int64_t cols;
  Product each[maxProducts];
};
