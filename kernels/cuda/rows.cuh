// Operations on rows that are in no chain: copies, and the cap of rows as long as a vocabulary. The grid's x is rows.
#pragma once

#include "common.cuh"

struct Copy {
  Rows dst, src;
  RowList to, from;
  int rows, cols;
};

// copyRows takes the rows in order if the grid's x is 1, which a copy in place needs.
KERNEL(blockThreads) copyRows(const Copy a) {
  int col = threadCol();
  if (col >= a.cols) return;
#pragma unroll 1
  for (int i = blockIdx.x; i < a.rows; i += gridDim.x) {
    float *to = a.dst[a.to[i]] + col;
    float4 values = load<float4>(a.src[a.from[i]] + col);
    if (col + 4 <= a.cols) {
      store(to, values);
    } else {
      for (int j = 0; col + j < a.cols; j++) to[j] = element(values, j);  // what follows a view is not padding
    }
  }
}

struct Cap {
  Rows x;
  int cols;
  float limit;
};

KERNEL(blockThreads) softcap(const Cap a) {
  int row = blockIdx.x, col = threadCol();
  if (col >= a.cols) return;
  store(a.x[row] + col, each(load<float4>(a.x[row] + col), splat(a.limit), [](float v, float limit) { return capped(v, limit); }));
}
