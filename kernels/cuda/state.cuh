// What the recurrent layers share: their convolution, and the strips of their state, laid out as package kernels says.
#pragma once

#include "common.cuh"

constexpr int convolutionTaps = 4;
constexpr int maxDeltaDim = 512;
constexpr int deltaCols = 32;  // of a strip of the state

// Sequence is rows of the batch that take one state forward.
struct Sequence {
  float *state;
  float *saved;  // if not null, takes the state as it is before row saveBefore
  int from, to, saveBefore;
  int position;  // of row from
};

struct Convolution {
  Rows x, weights;    // weights has a row for each run of dim channels
  const float *bias;  // may be null
  const Sequence *sequences;
  int cols, dim;
};

// convolve has sequences in the grid's x, and a thread for each channel.
KERNEL(blockThreads) convolve(const Convolution a) {
  constexpr int aheadRows = 8;  // read together, since a row's own read would wait for the last one's write
  int col = blockIdx.y * blockThreads + threadIdx.x, head = col / a.dim, channel = col % a.dim;
  if (col >= a.cols) return;
  Sequence s = a.sequences[blockIdx.x];
  int history = head * (convolutionTaps - 1) * a.dim + channel;
  const float *taps = a.weights[head] + channel;
  float4 weights = make_float4(taps[0], taps[a.dim], taps[2 * a.dim], taps[3 * a.dim]);
  float bias = a.bias ? a.bias[col] : 0;
  float first = s.state[history], second = s.state[history + a.dim], third = s.state[history + 2 * a.dim];
  auto save = [&](float *state) { state[history] = first, state[history + a.dim] = second, state[history + 2 * a.dim] = third; };

  for (int row = s.from; row < s.to; row += aheadRows) {
    float newest[aheadRows];
#pragma unroll
    for (int i = 0; i < aheadRows; i++) newest[i] = a.x[min(row + i, s.to - 1)][col];
#pragma unroll
    for (int i = 0; i < aheadRows; i++) {
      if (row + i >= s.to) break;
      float sum = fmaf(newest[i], weights.w, fmaf(third, weights.z, fmaf(second, weights.y, fmaf(first, weights.x, bias))));
      a.x[row + i][col] = timesSigmoid(sum, sum);
      first = second, second = third, third = newest[i];
      if (s.saved && row + i + 1 == s.saveBefore) save(s.saved);
    }
  }
  save(s.state);
}

DEVICE float softplus(float x) { return fmaxf(x, 0) + float(log1p(exp(-double(fabsf(x))))); }

// Step is what a column of the state needs of one position.
struct Step {
  const float *query, *key;
  float value, decay, rate;
  const float *keyDecays;  // only in Rule::keyDelta, where decay is 1
};

// Rule is how a state goes forward. A scan recalls nothing, and keyDelta has a decay for each number of a key.
enum class Rule { scan, delta, keyDelta };

// Keys is what a block shares of one position.
struct Keys {
  alignas(16) float keys[maxDeltaDim], queries[maxDeltaDim], decays[maxDeltaDim];
};

// advanceColumn takes a thread's column of the state through a sequence. cell(i) is its number i of dim, which is at most mostDim.
template <Rule rule, int mostDim, class Layer, class Cell, class Save>
DEVICE void advanceColumn(const Layer &a, Sequence s, int col, int dim, Keys &shared, Cell cell, Save save) {
  constexpr bool recalls = rule != Rule::scan, decaysByKey = rule == Rule::keyDelta;
  constexpr int threadLoads = mostDim / deltaCols;
  Step next;
  float keys[threadLoads], queries[threadLoads], decays[threadLoads];
  auto readAhead = [&](int row) {
    next = a.step(row, col);
#pragma unroll
    for (int j = 0; j < threadLoads; j++) {
      int i = min(j * deltaCols + int(threadIdx.x), dim - 1);
      keys[j] = next.key[i], queries[j] = next.query[i], decays[j] = decaysByKey ? next.keyDecays[i] : 1;
    }
  };
  auto recallKey = [&](int i) { return decaysByKey ? shared.keys[i] * shared.decays[i] : shared.keys[i]; };
  readAhead(s.from);
  for (int row = s.from; row < s.to; row++) {
    Step step = next;
#pragma unroll
    for (int j = 0; j < threadLoads; j++) {
      int i = j * deltaCols + threadIdx.x;
      shared.keys[i] = keys[j], shared.queries[i] = queries[j];
      if (decaysByKey) shared.decays[i] = decays[j];
    }
    __syncthreads();
    readAhead(min(row + 1, s.to - 1));
    float even = 0, odd = 0, out = 0;
#pragma unroll
    for (int i = 0; i < (recalls ? dim : 0); i += 2) {
      even = fmaf(cell(i), recallKey(i), even);
      odd = fmaf(cell(i + 1), recallKey(i + 1), odd);
    }
    __syncthreads();  // or the compiler keeps the keys in registers too, and has too few
    float change = fmaf(even + odd, -step.decay, step.value) * step.rate;
#pragma unroll
    for (int i = 0; i < dim; i++) {
      cell(i) = fmaf(change, shared.keys[i], cell(i) * (decaysByKey ? shared.decays[i] : step.decay));
      out = fmaf(cell(i), shared.queries[i], out);
    }
    a.emit(row, col, out);
    if (s.saved && row + 1 == s.saveBefore) save(s.saved);
    __syncthreads();
  }
}

// advanceStrip has sequences in the grid's x, and the strips of all heads in its y. A Layer has sequences, dim (the size of a key),
// mixedCols, step and emit.
template <Rule rule, class Layer> DEVICE void advanceStrip(const Layer &a) {
  constexpr int usualDim = 128;  // a column of this size is kept in registers, and any other stays where it is
  __shared__ Keys shared;
  Sequence s = a.sequences[blockIdx.x];
  int firstCol = blockIdx.y * deltaCols, col = firstCol + threadIdx.x;
  int64_t start = a.mixedCols() * (convolutionTaps - 1) + int64_t(firstCol) * a.dim + threadIdx.x;
  float *column = s.state + start;
  if (a.dim != usualDim) {
    auto save = [&](float *state) {
      for (int i = 0; i < a.dim; i++) state[start + i * deltaCols] = column[i * deltaCols];
    };
    return advanceColumn<rule, maxDeltaDim>(a, s, col, a.dim, shared, [&](int i) -> float & { return column[i * deltaCols]; }, save);
  }
  float cells[usualDim];
#pragma unroll
  for (int i = 0; i < usualDim; i++) cells[i] = column[i * deltaCols];
  auto save = [&](float *state) {
#pragma unroll
    for (int i = 0; i < usualDim; i++) state[start + i * deltaCols] = cells[i];
  };
  advanceColumn<rule, usualDim>(a, s, col, usualDim, shared, [&](int i) -> float & { return cells[i]; }, save);
  save(s.state);
}
