// Gated delta-net layers.
#pragma once

#include "norm.cuh"
#include "state.cuh"

struct Delta {
  Rows out, mixed, decays, rates;
  const float *decayBias, *decayScale;
  const Sequence *sequences;
  int keyHeads, valueHeads, dim, isGrouped;
  float queryLength, lengthEpsilon;
  float leastLogDecay;  // 0 if a head has one decay

  DEVICE int mixedCols() const { return (2 * keyHeads + valueHeads) * dim; }

  DEVICE Step step(int row, int col) const {
    int head = col / dim, keyHead = isGrouped ? head / (valueHeads / keyHeads) : head % keyHeads;
    const float *query = mixed[row] + keyHead * dim;
    float value = mixed[row][2 * keyHeads * dim + col], decay = leastLogDecay == 0 ? decays[row][head] : 1;
    return {query, query + keyHeads * dim, value, decay, rates[row][head], decays[row] + head * dim};
  }

  DEVICE void emit(int row, int col, float value) const { out[row][col] = value; }
};

// normalize has rows in the grid's x, and the heads of queries and keys in its y.
KERNEL(blockThreads) normalize(const Delta a) {
  float *x = a.mixed[blockIdx.x] + blockIdx.y * a.dim;
  float length = int(blockIdx.y) < a.keyHeads ? a.queryLength : 1;
  float factor = *factorsOfRuns(x, 1, a.dim, [&](float squares) { return length / sqrtf(squares + a.lengthEpsilon); });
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

KERNEL(deltaCols) deltaRule(const Delta a) { advanceStrip<Rule::delta>(a); }

// keyDeltaFactors is deltaFactors for keyDeltaRule. The grid's y is value heads.
KERNEL(blockThreads) keyDeltaFactors(const Delta a) {
  int head = blockIdx.y;
  float *decays = a.decays[blockIdx.x], *rates = a.rates[blockIdx.x];
  for (int i = head * a.dim + threadIdx.x; i < (head + 1) * a.dim; i += blockThreads) {
    decays[i] = exponential(timesSigmoid(a.leastLogDecay, (decays[i] + a.decayBias[i]) * -a.decayScale[head]));
  }
  if (threadIdx.x == 0) rates[head] = timesSigmoid(1, rates[head]);
}

KERNEL(deltaCols) keyDeltaRule(const Delta a) { advanceStrip<Rule::keyDelta>(a); }
