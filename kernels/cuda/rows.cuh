// Cheap operations on each row. The grid's x is rows.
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

struct WeightedSum {
  Rows dst, src;         // a stride of 0 makes src a bias
  const float *weights;  // count for each row; if null, all are weight
  float weight, keep;
  int count, cols;
};

KERNEL(blockThreads) addWeighted(const WeightedSum a) {
  int row = blockIdx.x, col = threadCol();
  if (col >= a.cols) return;
  float4 sum = a.keep == 0 ? splat(0) : load<float4>(a.dst[row] + col) * splat(a.keep);
  for (int i = row * a.count; i < (row + 1) * a.count; i++) {
    sum = fma4(load<float4>(a.src[i] + col), a.weights ? a.weights[i] : a.weight, sum);
  }
  store(a.dst[row] + col, sum);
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

struct Gating {
  Rows x, gates;
  int cols;
  int isSilu;  // and not the sigmoid
};

KERNEL(blockThreads) gate(const Gating a) {
  int row = blockIdx.x, col = threadCol();
  if (col >= a.cols) return;
  store(a.x[row] + col, each(load<float4>(a.x[row] + col), load<float4>(a.gates[row] + col),
                             [&](float v, float logit) { return timesSigmoid(a.isSilu ? logit * v : v, logit); }));
}

struct Rotation {
  Rows x, angles;
  int cols, headCols;
};

KERNEL(blockThreads) rotate(const Rotation a) {
  int row = blockIdx.x, col = threadCol();
  if (col >= a.cols) return;
  float4 v = load<float4>(a.x[row] + col), turn = load<float4>(a.angles[row] + col % a.headCols);
  store(a.x[row] + col, make_float4(fmaf(v.x, turn.x, -(v.y * turn.y)), fmaf(v.y, turn.x, v.x * turn.y),
                                    fmaf(v.z, turn.z, -(v.w * turn.w)), fmaf(v.w, turn.z, v.z * turn.w)));
}

// sumSquares gives every thread of a block the sum over x, in the CPU's order.
DEVICE float sumSquares(const float *x, int cols) {
  constexpr int roundCols = 4096;
  __shared__ float4 staged[roundCols / 4];
  __shared__ float sums[lanes];
  float sum = 0;
  for (int first = 0; first < cols; first += roundCols) {
    int count = min(roundCols, cols - first);
    for (int i = threadIdx.x; i < count / 4; i += blockThreads) staged[i] = load<float4>(x + first + 4 * i);
    __syncthreads();
    if (threadIdx.x < lanes) {
#pragma unroll 16
      for (int i = threadIdx.x; i < count; i += lanes) {
        float v = reinterpret_cast<const float *>(staged)[i];
        sum = fmaf(v, v, sum);
      }
      sums[threadIdx.x] = sum;
    }
    __syncthreads();
  }
  return fold(sums, 1);
}

struct Norm {
  Rows dst, src;
  Rows weights;  // a row for each run; a stride of 0 gives all the same
  int cols;      // of a run; the grid's y is the runs of a row
  float epsilon;
};

KERNEL(blockThreads) rmsNorm(const Norm a) {
  __shared__ float factor;
  const float *x = a.src[blockIdx.x] + blockIdx.y * a.cols;
  float *out = a.dst[blockIdx.x] + blockIdx.y * a.cols;
  float squares = sumSquares(x, a.cols);
  if (threadIdx.x == 0) factor = 1 / sqrt(double(squares / a.cols + a.epsilon));  // doubles are slow on most cards
  __syncthreads();
  for (int col = 4 * threadIdx.x; col < a.cols; col += 4 * blockThreads) {
    store(out + col, load<float4>(x + col) * splat(factor) * load<float4>(a.weights[blockIdx.y] + col));
  }
}
