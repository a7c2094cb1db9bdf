// The sums of squares that norms take.
#pragma once

#include "common.cuh"

constexpr int normCols = 4096;  // that are summed in one round
constexpr int maxNormRuns = 64;

// runsAtOnce is how many runs factorsOfRuns takes.
DEVICE int runsAtOnce(int cols) { return max(1, min(normCols / cols, min(maxNormRuns, int(blockDim.x) / lanes))); }

// factorsOfRuns sums the squares of each of some neighbouring runs, in the CPU's order. It gives the whole block what
// factorOf makes of the sums.
template <class Function> DEVICE const float *factorsOfRuns(const float *x, int runs, int cols, Function factorOf) {
  __shared__ float4 staged[normCols / 4];
  __shared__ float factors[maxNormRuns];
  int run = threadIdx.x / lanes, lane = threadIdx.x % lanes;
  float sum = 0;
  for (int first = 0; first < cols; first += normCols) {
    int count = min(normCols, cols - first);
    if (first > 0) __syncthreads();
    for (int i = threadIdx.x; i < runs * count / 4; i += blockDim.x) staged[i] = load<float4>(x + first + 4 * i);
    __syncthreads();
    if (run < runs) {
      const float *own = reinterpret_cast<const float *>(staged) + run * count;
#pragma unroll 16
      for (int i = lane; i < count; i += lanes) sum = fmaf(own[i], own[i], sum);
    }
  }
  for (int other = lanes / 2; other > 0; other /= 2) sum += __shfl_xor_sync(wholeWarp, sum, other);
  if (run < runs && lane == 0) factors[run] = factorOf(sum);  // doubles are slow on most cards, so one thread does it
  __syncthreads();
  return factors;
}
