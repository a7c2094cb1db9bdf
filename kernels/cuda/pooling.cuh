// Pooling each block of positions into one entry. The state is laid out as device.Pooling says.
#pragma once

#include "state.cuh"

constexpr int poolLanes = 16;

// RunningMean is a mean of values that is weighted by the softmax of their gates. It is empty if all is zero.
struct RunningMean {
  float peak, sum, total;

  DEVICE static RunningMean at(const float *state) { return {state[0], state[poolLanes], state[2 * poolLanes]}; }
  DEVICE void save(float *state) const { state[0] = peak, state[poolLanes] = sum, state[2 * poolLanes] = total; }

  DEVICE void add(float value, float gate) {
    float higher = sum == 0 ? gate : fmaxf(peak, gate);
    float old = exponential(peak - higher), added = exponential(gate - higher);
    peak = higher, sum = sum * old + added, total = total * old + value * added;
  }
};

struct Pooling {
  Rows dst, values;
  Rows gates, bias;  // the data of each may be null
  const Sequence *sequences;
  int dim, ratio;
  int64_t overlaps;

  DEVICE float gate(int row, int place, int col) const {
    if (!gates.data) return 0;
    return bias.data ? gates[row][col] + bias[place][col] : gates[row][col];
  }
};

// pool has sequences in the grid's x, and a thread for each value of an entry.
KERNEL(blockThreads) pool(const Pooling a) {
  constexpr int meanFloats = 3 * poolLanes;
  int col = blockIdx.y * blockThreads + threadIdx.x, ownCol = a.overlaps ? a.dim + col : col;
  if (col >= a.dim) return;
  Sequence s = a.sequences[blockIdx.x];
  int start = col / poolLanes * (a.overlaps ? 2 : 1) * meanFloats + col % poolLanes;
  RunningMean own = RunningMean::at(s.state + start), next = {};
  if (a.overlaps) next = RunningMean::at(s.state + start + meanFloats);
  auto save = [&](float *state) {
    own.save(state + start);
    if (a.overlaps) next.save(state + start + meanFloats);
  };
  for (int row = s.from; row < s.to; row++) {
    int place = (s.position + row - s.from) % a.ratio;
    own.add(a.values[row][ownCol], a.gate(row, place, ownCol));
    if (a.overlaps) next.add(a.values[row][col], a.gate(row, place, col));
    bool endsBlock = place == a.ratio - 1;
    a.dst[row][col] = endsBlock ? own.total / own.sum : 0;
    if (endsBlock) own = next, next = {};
    if (s.saved && row + 1 == s.saveBefore) save(s.saved);
  }
  save(s.state);
}
