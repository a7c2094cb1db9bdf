// Attention for a few tasks, as in decode, where a block for each span would leave most of the GPU idle. A span's scores are
// divided by pages, and its sums by columns. The bits are those of attendSpan.
#pragma once

#include "attention.cuh"

DEVICE Scores &scoresOf(const Attention &a) { return reinterpret_cast<Scores *>(a.scores)[blockIdx.x * a.spans + blockIdx.y]; }

// scorePage has the span's pages in the grid's z. A thread has two positions of one query.
KERNEL(spanThreads) scorePage(const Attention a) {
  constexpr int roundDims = 128, tiles = pagePositions / tileRows, dimWords = tileRows / wordHalves;
  __shared__ float queries[maxKeyDim * bundleQueries];
  __shared__ uint4 staged[tiles][roundDims * dimWords];

  Task t(a);
  Span span = spanOf(t);
  int firstSlot = blockIdx.z * pagePositions, dim = a.dims.key;
  if (!span.reaches(firstSlot)) return;
  const uint16_t *keys = t.keys(span.start + firstSlot);
  int query = threadIdx.x % bundleQueries, own = threadIdx.x / bundleQueries * 2;
  float2 sums = make_float2(0, 0);
  for (int first = 0; first < dim; first += roundDims) {
    int count = min(roundDims, dim - first), word = min(int(threadIdx.x), count * dimWords - 1);
    uint4 words[tiles];
#pragma unroll
    for (int tile = 0; tile < tiles; tile++) words[tile] = load<uint4>(keys + (tile * dim + first) * tileRows + word * wordHalves);
    if (first == 0) stageQueries(t, queries);
#pragma unroll
    for (int tile = 0; tile < tiles; tile++) staged[tile][threadIdx.x] = words[tile];
    __syncthreads();
    const uint16_t *pairs = reinterpret_cast<const uint16_t *>(staged[own / tileRows]) + own % tileRows;
#pragma unroll 16
    for (int i = 0; i < count; i++) {
      uint32_t pair = load<uint32_t>(pairs + i * tileRows);
      float q = queries[(first + i) * bundleQueries + query];
      sums = make_float2(fmaf(q, lowHalf(pair), sums.x), fmaf(q, highHalf(pair), sums.y));
    }
    __syncthreads();
  }
  scoresOf(a)[firstSlot + own][query] = sums.x;
  scoresOf(a)[firstSlot + own + 1][query] = sums.y;
}

// mixColumn sums a column of a span's staged values, times a query's terms.
template <bool isLatent> DEVICE float mixColumn(Span span, const uint16_t *values, int col, const Scores &terms, int query) {
  auto add = [&](float sum, int tile, int slot) {
    uint16_t value = values[tile * tileRows + (isLatent ? col * tileRows + slot : slot * tileRows + col)];
    return fmaf(lowHalf(value), terms[tile + slot][query], sum);
  };
  float sum = 0;
  for (int tile = span.from / tileRows * tileRows; tile < span.to; tile += tileRows) {
    if (tile >= span.from && tile + tileRows <= span.to) {
#pragma unroll
      for (int slot = 0; slot < tileRows; slot++) sum = add(sum, tile, slot);
    } else {
      for (int slot = max(0, span.from - tile); slot < min(tileRows, span.to - tile); slot++) sum = add(sum, tile, slot);
    }
  }
  return sum;
}

// mixTile has the tiles of the values' columns in the grid's z. Each block works out the terms for itself.
KERNEL(spanThreads) mixTile(const Attention a) {
  constexpr int words = spanPositions / pagePositions * tileWords, threadLoads = words / spanThreads;
  static_assert(sizeof(Scores) == words * sizeof(uint4), "a word of scores is of the same page as that of values");
  __shared__ uint4 scoreWords[words], staged[words];
  Scores &scores = reinterpret_cast<Scores &>(scoreWords);

  Task t(a);
  Span span = spanOf(t);
  if (span.to <= 0) return;
  int firstCol = blockIdx.z * tileRows;
  uint4 values[threadLoads] = {}, scored[threadLoads] = {};
#pragma unroll
  for (int i = 0; i < threadLoads; i++) {
    int word = i * spanThreads + threadIdx.x, firstSlot = word / tileWords * pagePositions;
    if (!span.reaches(firstSlot)) continue;
    scored[i] = reinterpret_cast<const uint4 *>(scoresOf(a))[word];
    values[i] = load<uint4>(t.keys(span.start + firstSlot) + wordIndex(a, firstCol, word % tileWords));
  }
#pragma unroll
  for (int i = 0; i < threadLoads; i++) scoreWords[i * spanThreads + threadIdx.x] = scored[i];
  __syncthreads();
  if (a.bias.extent) addBias(t, span, scores);
  weigh(t, span, scores);
#pragma unroll
  for (int i = 0; i < threadLoads; i++) staged[i * spanThreads + threadIdx.x] = values[i];
  __syncthreads();

  int col = threadIdx.x % tileRows, query = threadIdx.x / tileRows;
  if (query >= t.bundle.count) return;
  const uint16_t *halves = reinterpret_cast<const uint16_t *>(staged);
  t.partial(blockIdx.y, query)[firstCol + col] =
      a.isLatent ? mixColumn<true>(span, halves, col, scores, query) : mixColumn<false>(span, halves, col, scores, query);
}
