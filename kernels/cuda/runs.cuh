// Operations on rows that consist of runs of equal size. The grid's x is rows.
#pragma once

#include "common.cuh"

constexpr int maxRuns = 32;
constexpr int blockRuns = blockThreads / lanes;  // a team of lanes threads takes a run

// teamDot gives each thread of a team the product of x and y, in the CPU's order. A thread reads every lanes-th value.
// All threads of a warp must call it: those without a run pass no columns.
DEVICE float teamDot(const float *x, const float *y, int cols) {
  float sum = 0;
#pragma unroll 16
  for (int i = threadIdx.x % lanes; i < cols; i += lanes) sum = fmaf(x[i], y[i], sum);
  for (int other = lanes / 2; other > 0; other /= 2) sum += __shfl_xor_sync(wholeWarp, sum, other);
  return sum;
}

// teamRun is a team's run, where the grid's y covers runs.
DEVICE int teamRun() { return blockIdx.y * blockRuns + threadIdx.x / lanes; }

struct Combination {
  Rows dst, src;
  const float *weights;  // by row, target and source
  int targets, sources, runCols;
  float keep;
};

// combine has a thread for each column of a run. It reads all sources before it writes, since they may be the targets.
KERNEL(blockThreads) combine(const Combination a) {
  int row = blockIdx.x, col = blockIdx.y * blockThreads + threadIdx.x;
  if (col >= a.runCols) return;
  const float *weights = a.weights + row * a.targets * a.sources;
  float *dst = a.dst[row] + col, sums[maxRuns] = {};
  auto eachTarget = [&](auto step) {
#pragma unroll
    for (int target = 0; target < maxRuns; target++) {
      if (target < a.targets) step(target);
    }
  };
  if (a.keep != 0) eachTarget([&](int target) { sums[target] = fmaf(dst[target * a.runCols], a.keep, 0); });
#pragma unroll 1
  for (int source = 0; source < a.sources; source++) {
    float value = a.src[row][source * a.runCols + col];
    eachTarget([&](int target) { sums[target] = fmaf(value, weights[target * a.sources + source], sums[target]); });
  }
  eachTarget([&](int target) { dst[target * a.runCols] = sums[target]; });
}

struct RunProducts {
  Rows dst, x, y;
  int runs, runCols;
};

KERNEL(blockThreads) dotRuns(const RunProducts a) {
  int row = blockIdx.x, run = teamRun();
  float sum = teamDot(a.x[row] + run * a.runCols, a.y[row] + run * a.runCols, run < a.runs ? a.runCols : 0);
  if (run < a.runs && threadIdx.x % lanes == 0) a.dst[row][run] = sum;
}

struct RunAttention {
  Rows dst, src;
  const float *queries;
  int runs, runCols;
  float scale;
};

// attendToRuns has the queries in the grid's y.
KERNEL(blockThreads) attendToRuns(const RunAttention a) {
  __shared__ float scores[maxRuns], terms[maxRuns];
  const float *src = a.src[blockIdx.x], *query = a.queries + blockIdx.y * a.runCols;
  for (int first = 0; first < a.runs; first += blockRuns) {
    int run = first + threadIdx.x / lanes;
    float sum = teamDot(src + run * a.runCols, query, run < a.runs ? a.runCols : 0);
    if (threadIdx.x % lanes == 0) scores[run] = sum;
  }
  __syncthreads();
  if (int(threadIdx.x) < a.runs) {
    float peak = -INFINITY;
    for (int run = 0; run < a.runs; run++) peak = fmaxf(peak, scores[run]);
    terms[threadIdx.x] = exponential((scores[threadIdx.x] - peak) * a.scale);
  }
  __syncthreads();
  float sum = 0;
  for (int run = 0; run < a.runs; run++) sum += terms[run];
  for (int col = 4 * threadIdx.x; col < a.runCols; col += 4 * blockThreads) {
    float4 mean = splat(0);
    for (int run = 0; run < a.runs; run++) mean = fma4(load<float4>(src + run * a.runCols + col), terms[run] * (1 / sum), mean);
    store(a.dst[blockIdx.x] + blockIdx.y * a.runCols + col, mean);
  }
}

struct Clipping {
  Rows x;
  const float *scales;  // may be null
  int runs, runCols;
  float limit, epsilon;
};

// clip needs no barrier, since a thread writes the values that it reads in teamDot.
KERNEL(blockThreads) clip(const Clipping a) {
  int first = teamRun() * a.runCols, cols = teamRun() < a.runs ? a.runCols : 0;
  float *x = a.x[blockIdx.x] + first;
  for (int i = threadIdx.x % lanes; a.scales && i < cols; i += lanes) x[i] *= a.scales[first + i];
  float factor = fminf(1, a.limit / (sqrtf(teamDot(x, x, cols)) + a.epsilon));
  for (int i = threadIdx.x % lanes; i < cols; i += lanes) x[i] *= factor;
}

struct Centering {
  Rows x;
  int64_t cols;
};

// center adds from left to right, as the CPU does. Its rows are as short as an indexer's key.
KERNEL(blockThreads) center(const Centering a) {
  __shared__ float mean;
  float *x = a.x[blockIdx.x];
  int cols = a.cols;
  if (threadIdx.x == 0) {
    float sum = 0;
#pragma unroll 16
    for (int i = 0; i < cols; i++) sum += x[i];
    mean = sum / cols;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < cols; i += blockThreads) x[i] -= mean;
}
