// Gated delta-net layers.
#pragma once

#include "rows.cuh"
#include "state.cuh"

struct Delta {
  Rows out, mixed, decays, rates;
  const float *decayBias, *decayScale;
  const Sequence *sequences;
  int keyHeads, valueHeads, dim, isGrouped;
  float queryLength, lengthEpsilon;

  DEVICE int mixedCols() const { return (2 * keyHeads + valueHeads) * dim; }

  DEVICE Step step(int row, int col) const {
    int head = col / dim, keyHead = isGrouped ? head / (valueHeads / keyHeads) : head % keyHeads;
    const float *query = mixed[row] + keyHead * dim;
    return {query, query + keyHeads * dim, mixed[row][2 * keyHeads * dim + col], decays[row][head], rates[row][head]};
  }

  DEVICE void emit(int row, int col, float value) const { out[row][col] = value; }
};

// normalize has rows in the grid's x, and the heads of queries and keys in its y.
KERNEL(blockThreads) normalize(const Delta a) {
  float *x = a.mixed[blockIdx.x] + blockIdx.y * a.dim;
  float factor = (int(blockIdx.y) < a.keyHeads ? a.queryLength : 1) / sqrtf(sumSquares(x, a.dim) + a.lengthEpsilon);
  for (int i = threadIdx.x; i < a.dim; i += blockThreads) x[i] *= factor;
}

// deltaFactors replaces decays and rates with the factors that deltaRule applies. The grid's x is rows.
KERNEL(blockThreads) deltaFactors(const Delta a) {
  float *decays = a.decays[blockIdx.x], *rates = a.rates[blockIdx.x];
  for (int head = threadIdx.x; head < a.valueHeads; head += blockThreads) {
    decays[head] = softmaxTerm(a.decayScale[head] * softplus(decays[head] + a.decayBias[head]));
    rates[head] = timesSigmoid(1, rates[head]);
  }
}

KERNEL(deltaCols) deltaRule(const Delta a) { advanceStrip<true>(a); }
