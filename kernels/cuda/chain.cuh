// Cheap operations in which a row depends on no other. A launch takes longer than one of them, so a chain of them shares one.
// The grid's x is rows, and a block has any multiple of two warps.
#pragma once

#include "input.cuh"
#include "norm.cuh"

constexpr int maxOperations = 6;
constexpr int fewWeights = 32;

// eachQuad calls f with the first column of each four that are the thread's.
template <class Function> DEVICE void eachQuad(int cols, Function f) {
  for (int col = 4 * threadIdx.x; col < cols; col += 4 * blockDim.x) f(col);
}

// WeightedSum has count weights for each row.
struct WeightedSum {
  Rows dst, src;       // a stride of 0 makes src a bias
  const float *table;  // of the weights; if null, they are in few
  float few[fewWeights];
  int fewStride;  // 0 if all are the same
  float keep;
  int count, cols;
};

DEVICE void addWeighted(const WeightedSum &a, int row) {
  eachQuad(a.cols, [&](int col) {
    float4 sum = a.keep == 0 ? splat(0) : load<float4>(a.dst[row] + col) * splat(a.keep);
#pragma unroll 4
    for (int i = row * a.count; i < (row + 1) * a.count; i++) {
      sum = fma4(load<float4>(a.src[i] + col), a.table ? a.table[i] : a.few[i * a.fewStride], sum);
    }
    store(a.dst[row] + col, sum);
  });
}

struct Gating {
  Rows x, gates;
  int cols;
  int isSilu;  // and not the sigmoid
};

DEVICE void gate(const Gating &a, int row) {
  eachQuad(a.cols, [&](int col) {
    store(a.x[row] + col, each(load<float4>(a.x[row] + col), load<float4>(a.gates[row] + col),
                               [&](float v, float logit) { return timesSigmoid(a.isSilu ? logit * v : v, logit); }));
  });
}

struct Rotation {
  Rows x, angles;
  int cols, headCols;
};

DEVICE void rotate(const Rotation &a, int row) {
  eachQuad(a.cols, [&](int col) {
    float4 v = load<float4>(a.x[row] + col), turn = load<float4>(a.angles[row] + col % a.headCols);
    store(a.x[row] + col, make_float4(fmaf(v.x, turn.x, -(v.y * turn.y)), fmaf(v.y, turn.x, v.x * turn.y),
                                      fmaf(v.z, turn.z, -(v.w * turn.w)), fmaf(v.w, turn.z, v.z * turn.w)));
  });
}

struct Norm {
  Rows dst, src;
  Rows weights;    // a row for each run; a stride of 0 gives all the same
  int runs, cols;  // of a row, and of a run
  float epsilon;
};

DEVICE void rmsNorm(const Norm &a, int row) {
  eachQuad(a.cols, [&](int col) { prefetch(a.weights[0] + col); });
  for (int first = 0; first < a.runs; first += runsAtOnce(a.cols)) {
    int runs = min(runsAtOnce(a.cols), a.runs - first);
    const float *x = a.src[row] + first * a.cols;
    const float *factors = factorsOfRuns(x, runs, a.cols, [&](float squares) { return 1 / sqrt(double(squares / a.cols + a.epsilon)); });
    eachQuad(runs * a.cols, [&](int col) {
      int run = col / a.cols;
      store(a.dst[row] + first * a.cols + col,
            load<float4>(x + col) * splat(factors[run]) * load<float4>(a.weights[first + run] + col % a.cols));
    });
  }
}

struct Preparation {
  Input *inputs;
  Rows x;
  int cols, scaleCols;
};

DEVICE void prepare(const Preparation &a, int row) {
  for (int first = 0; first < a.cols; first += 4 * blockDim.x) {
    int col = first + 4 * threadIdx.x;
    if (first > 0) __syncthreads();  // quantize has shared memory
    float4 v = col < a.cols ? load<float4>(a.x[row] + col) : splat(0);
    quantize(a.inputs + int64_t(row) * (a.cols / inputCols), col, a.cols, a.scaleCols, v);
  }
}

enum class OperationKind : int64_t { weightedSum, gating, rotation, norm, preparation };

struct Operation {
  OperationKind kind;
  union {
    WeightedSum weightedSum;
    Gating gating;
    Rotation rotation;
    Norm norm;
    Preparation preparation;
  };
};

struct Chain {
  int64_t count;
  Operation operations[maxOperations];
};

KERNEL(maxRowThreads) runChain(const Chain a) {
  int row = blockIdx.x;
  for (int i = 0; i < a.count; i++) {
    const Operation &o = a.operations[i];
    if (i > 0) __syncthreads();
    switch (o.kind) {
      case OperationKind::weightedSum: addWeighted(o.weightedSum, row); break;
      case OperationKind::gating: gate(o.gating, row); break;
      case OperationKind::rotation: rotate(o.rotation, row); break;
      case OperationKind::norm: rmsNorm(o.norm, row); break;
      case OperationKind::preparation: prepare(o.preparation, row); break;
    }
  }
}
