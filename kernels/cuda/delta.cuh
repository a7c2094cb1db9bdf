// Gated delta-net layers. The state is laid out as package kernels says.
#pragma once

#include "rows.cuh"

constexpr int convolutionTaps = 4;
constexpr int maxDeltaDim = 512;
constexpr int deltaCols = 32;  // of a strip of the state

// Sequence is rows of the batch that take one state forward.
struct Sequence {
  float *state;
  float *saved;  // if not null, takes the state as it is before row saveBefore
  int from, to, saveBefore;
};

struct Delta {
  Rows out, mixed, decays, rates, convolution;
  const float *decayBias, *decayScale;
  const Sequence *sequences;
  int keyHeads, valueHeads, dim;
  float queryLength, lengthEpsilon;

  DEVICE int mixedCols() const { return (2 * keyHeads + valueHeads) * dim; }
};

// convolve has sequences in the grid's x, and a thread for each channel.
KERNEL(blockThreads) convolve(const Delta a) {
  constexpr int aheadRows = 8;  // read together, since a row's own read would wait for the last one's write
  int col = blockIdx.y * blockThreads + threadIdx.x, head = col / a.dim, channel = col % a.dim;
  if (col >= a.mixedCols()) return;
  Sequence s = a.sequences[blockIdx.x];
  int history = head * (convolutionTaps - 1) * a.dim + channel;
  const float *taps = a.convolution[head] + channel;
  float4 weights = make_float4(taps[0], taps[a.dim], taps[2 * a.dim], taps[3 * a.dim]);
  float first = s.state[history], second = s.state[history + a.dim], third = s.state[history + 2 * a.dim];
  auto save = [&](float *state) { state[history] = first, state[history + a.dim] = second, state[history + 2 * a.dim] = third; };

  for (int row = s.from; row < s.to; row += aheadRows) {
    float newest[aheadRows];
#pragma unroll
    for (int i = 0; i < aheadRows; i++) newest[i] = a.mixed[min(row + i, s.to - 1)][col];
#pragma unroll
    for (int i = 0; i < aheadRows; i++) {
      if (row + i >= s.to) break;
      float sum = fmaf(newest[i], weights.w, fmaf(third, weights.z, fmaf(second, weights.y, first * weights.x)));
      a.mixed[row + i][col] = timesSigmoid(sum, sum);
      first = second, second = third, third = newest[i];
      if (s.saved && row + i + 1 == s.saveBefore) save(s.saved);
    }
  }
  save(s.state);
}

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
    float x = decays[head] + a.decayBias[head], softplus = fmaxf(x, 0) + float(log1p(exp(-double(fabsf(x)))));
    decays[head] = softmaxTerm(a.decayScale[head] * softplus);
    rates[head] = timesSigmoid(1, rates[head]);
  }
}

// advance takes a thread's column of the state through a sequence. Its cells lie deltaCols apart.
template <class Save> DEVICE void advance(const Delta &a, Sequence s, int col, float *cells, float2 *keysAndQueries, Save save) {
  int dim = a.dim, head = col / dim;
  for (int row = s.from; row < s.to; row++) {
    const float *query = a.mixed[row] + head % a.keyHeads * dim, *key = query + a.keyHeads * dim;
    float value = a.mixed[row][2 * a.keyHeads * dim + col], decay = a.decays[row][head], rate = a.rates[row][head];
    for (int i = threadIdx.x; i < dim; i += deltaCols) keysAndQueries[i] = make_float2(key[i], query[i]);
    __syncthreads();
    float even = 0, odd = 0, out = 0;
#pragma unroll 8
    for (int i = 0; i < dim; i += 2) {
      even = fmaf(cells[i * deltaCols], keysAndQueries[i].x, even);
      odd = fmaf(cells[(i + 1) * deltaCols], keysAndQueries[i + 1].x, odd);
    }
    float change = fmaf(even + odd, -decay, value) * rate;
#pragma unroll 16
    for (int i = 0; i < dim; i++) {
      float cell = fmaf(change, keysAndQueries[i].x, cells[i * deltaCols] * decay);
      cells[i * deltaCols] = cell;
      out = fmaf(cell, keysAndQueries[i].y, out);
    }
    a.out[row][col] = out;
    if (s.saved && row + 1 == s.saveBefore) save(s.saved, cells);
    __syncthreads();
  }
}

// deltaRule has sequences in the grid's x, and the strips of all value heads in its y.
KERNEL(deltaCols) deltaRule(const Delta a) {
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
  if (a.dim > sharedDim) return advance(a, s, col, s.state + start, keysAndQueries, save);
  copy(cells + threadIdx.x, s.state + start);
  advance(a, s, col, cells + threadIdx.x, keysAndQueries, save);
  save(s.state, cells + threadIdx.x);
}
