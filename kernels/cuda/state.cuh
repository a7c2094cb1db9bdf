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

// advanceColumn takes a thread's column of the state through a sequence. Its cells lie deltaCols apart.
template <Rule rule, class Layer, class Save>
DEVICE void advanceColumn(const Layer &a, Sequence s, int col, float *cells, float2 *keysAndQueries, Save save) {
  constexpr bool recalls = rule != Rule::scan, decaysByKey = rule == Rule::keyDelta;
  __shared__ float keyDecays[decaysByKey ? maxDeltaDim : 1];
  auto recallKey = [&](int i) { return decaysByKey ? keysAndQueries[i].x * keyDecays[i] : keysAndQueries[i].x; };
  for (int row = s.from; row < s.to; row++) {
    Step step = a.step(row, col);
    for (int i = threadIdx.x; i < a.dim; i += deltaCols) {
      keysAndQueries[i] = make_float2(step.key[i], step.query[i]);
      if (decaysByKey) keyDecays[i] = step.keyDecays[i];
    }
    __syncthreads();
    float even = 0, odd = 0, out = 0;
#pragma unroll 8
    for (int i = 0; recalls && i < a.dim; i += 2) {
      even = fmaf(cells[i * deltaCols], recallKey(i), even);
      odd = fmaf(cells[(i + 1) * deltaCols], recallKey(i + 1), odd);
    }
    float change = fmaf(even + odd, -step.decay, step.value) * step.rate;
#pragma unroll 16
    for (int i = 0; i < a.dim; i++) {
      float cell = fmaf(change, keysAndQueries[i].x, cells[i * deltaCols] * (decaysByKey ? keyDecays[i] : step.decay));
      cells[i * deltaCols] = cell;
      out = fmaf(cell, keysAndQueries[i].y, out);
    }
    a.emit(row, col, out);
    if (s.saved && row + 1 == s.saveBefore) save(s.saved, cells);
    __syncthreads();
  }
}

// advanceStrip has sequences in the grid's x, and the strips of all heads in its y. A Layer has sequences, dim (the size of a key),
// mixedCols, step and emit.
template <Rule rule, class Layer> DEVICE void advanceStrip(const Layer &a) {
  constexpr int sharedDim = 128;  // a larger strip stays where it is
  __shared__ float cells[sharedDim * deltaCols];
  __shared__ float2 keysAndQueries[maxDeltaDim];
  Sequence s = a.sequences[blockIdx.x];
  int firstCol = blockIdx.y * deltaCols, col = firstCol + threadIdx.x;
  int64_t start = a.mixedCols() * (convolutionTaps - 1) + int64_t(firstCol) * a.dim + threadIdx.x;
  auto copy = [&](float *to, const float *from) {
#pragma unroll 8
    for (int i = 0; i < a.dim; i++) to[i * deltaCols] = from[i * deltaCols];
  };
  auto save = [&](float *state, const float *from) { copy(state + start, from); };
  if (a.dim > sharedDim) return advanceColumn<rule>(a, s, col, s.state + start, keysAndQueries, save);
  copy(cells + threadIdx.x, s.state + start);
  advanceColumn<rule>(a, s, col, cells + threadIdx.x, keysAndQueries, save);
  save(s.state, cells + threadIdx.x);
}
