// Mamba-2 layers.
#pragma once

#include "state.cuh"

struct Mamba {
  Rows out, mixed, gates, steps;
  const float *stepBias, *decayScale, *skip;
  const Sequence *sequences;
  int heads, groups, headDim, dim;

  DEVICE int mixedCols() const { return heads * headDim + 2 * groups * dim; }

  DEVICE Step step(int row, int col) const {
    int head = col / headDim;
    const float *key = mixed[row] + heads * headDim + head / (heads / groups) * dim;
    float rate = steps[row][head];
    return {key + groups * dim, key, mixed[row][col], softmaxTerm(decayScale[head] * rate), rate, nullptr};
  }

  DEVICE void emit(int row, int col, float value) const {
    float gate = gates[row][col];
    out[row][col] = timesSigmoid(gate * fmaf(mixed[row][col], skip[col / headDim], value), gate);
  }
};

// stepSizes replaces steps with the rates that scan applies. The grid's x is rows.
KERNEL(blockThreads) stepSizes(const Mamba a) {
  float *steps = a.steps[blockIdx.x];
  for (int head = threadIdx.x; head < a.heads; head += blockThreads) steps[head] = softplus(steps[head] + a.stepBias[head]);
}

KERNEL(deltaCols) scan(const Mamba a) { advanceStrip<Rule::scan>(a); }
