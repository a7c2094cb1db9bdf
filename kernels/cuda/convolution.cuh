// Short causal convolutions, whose state is a ring buffer of their last inputs.
#pragma once

#include "state.cuh"

struct RingConvolution {
  Rows dst, src;
  Rows headWeights;      // taps for each run of headCols channels, newest first; its data may be null
  const float *weights;  // a run of cols for each tap, oldest first
  const Sequence *sequences;
  int cols, headCols, taps, dilation, slots, isActivated;
  float skip, scale;
};

// convolveRing has sequences in the grid's x, and a thread for each channel.
KERNEL(blockThreads) convolveRing(const RingConvolution a) {
  int col = blockIdx.y * blockThreads + threadIdx.x;
  if (col >= a.cols) return;
  Sequence s = a.sequences[blockIdx.x];
  auto slot = [&](int position) { return position % a.slots * a.cols + col; };
  for (int row = s.from, position = s.position; row < s.to; row++, position++) {
    float newest = a.src[row][col], sum = newest * a.skip;
#pragma unroll 4
    for (int back = min(a.taps - 1, position / a.dilation); back >= 0; back--) {
      float input = back > 0 ? s.state[slot(position - back * a.dilation)] : newest;
      sum = fmaf(input, a.weights[(a.taps - 1 - back) * a.cols + col], sum);
      if (a.headWeights.data) sum = fmaf(input, a.headWeights[row][col / a.headCols * a.taps + back], sum);
    }
    sum *= a.scale;
    a.dst[row][col] = a.isActivated ? timesSigmoid(sum, sum) : sum;
    s.state[slot(position)] = newest;
    if (s.saved && row + 1 == s.saveBefore) {
#pragma unroll 1
      for (int i = 0; i < a.slots; i++) s.saved[slot(i)] = s.state[slot(i)];
    }
  }
}
