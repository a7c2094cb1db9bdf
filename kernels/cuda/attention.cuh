// Paged attention. A head's page is its keys, as a packed F16 matrix with a row for each position, and then
// its values, with a column for each. A latent head has only keys, whose first numbers are its values.
//
// Each span of positions is a block's work, and mergeSpans joins them in the CPU's order. Spans start at fixed positions and
// a position that a query does not see adds an exact zero, so a query's result does not depend on those beside it.
#pragma once

#include "common.cuh"

constexpr int pagePositions = 64;
constexpr int spanPositions = 512;
constexpr int bundleQueries = 8;
constexpr int maxKeyDim = 576;  // a bundle's queries must fit in shared memory
constexpr int spanThreads = spanPositions / 2;

struct HeadDims {
  int key, value;
};

// A page here is one layer's bytes in it: a run of heads. Tables leave the layer's offset out, so that all layers share them.
DEVICE uint16_t *headOf(uint16_t *page, int head, HeadDims dims) { return page + head * pagePositions * (dims.key + dims.value); }

DEVICE int keyIndex(int slot, int dim) { return slot / tileRows * tileRows * dim + slot % tileRows; }

// toHalf saturates, since an infinite value would turn a masked position's zero weight into NaN.
DEVICE uint32_t toHalf(float v) { return __half_as_ushort(__float2half_rn(clamp(v, 65504))); }

struct Place {
  uint16_t *page;  // null for a row that is left out
  int64_t slot;
};

struct Storing {
  Rows keys, values;
  const Place *places;  // by row
  int64_t offset;       // of the layer, in halves
  int heads;
  HeadDims dims;  // with no value for a latent head
};

KERNEL(blockThreads) storeKV(const Storing a) {
  int row = blockIdx.x, col = threadCol();
  Place place = a.places[row];
  if (!place.page) return;
  if (col < a.heads * a.dims.key) {
    uint16_t *keys = headOf(place.page + a.offset, col / a.dims.key, a.dims) + keyIndex(place.slot, a.dims.key);
    float4 key = load<float4>(a.keys[row] + col);
#pragma unroll
    for (int j = 0; j < 4; j++) keys[(col % a.dims.key + j) * tileRows] = toHalf(element(key, j));
  }
  if (col < a.heads * a.dims.value) {
    uint16_t *values = headOf(place.page + a.offset, col / a.dims.value, a.dims) + pagePositions * a.dims.key;
    float4 value = load<float4>(a.values[row] + col);
    int i = col % a.dims.value;
    store(values + (i / tileRows * pagePositions + place.slot) * tileRows + i % tileRows,
          make_uint2(toHalf(value.x) | toHalf(value.y) << 16, toHalf(value.z) | toHalf(value.w) << 16));
  }
}

// Bundle is queries of one sequence that share a KV head. They are numbered by row, and within it by head.
struct Bundle {
  int firstPage;      // where the sequence's page 0 would be in Attention::pages
  int row, position;  // of the sequence's query 0
  int first, count;
};

// RelativeBias is device.RelativeBias. An extent of 0 is none.
struct RelativeBias {
  Rows factors;
  const float *table;
  int extent, rank;
};

// Attention has a task for each KV head and bundle. The grid's x is tasks, from firstTask on.
struct Attention {
  Rows out, queries;
  Rows sinks;  // by query head; its data may be null, and a stride of 0 gives all rows the same
  RelativeBias bias;
  uint16_t *const *pages;
  int64_t offset;  // of the layer, in halves
  const Bundle *bundles;
  float *partials;  // by task, span and query: the weighted values, the largest score and the sum of terms
  float *scores;    // by task and span; see attention_few.cuh
  int bundleCount, firstTask, spans;
  int sharing;
  HeadDims dims;
  int window;
  float scale;
  int isLatent;
};

struct Task {
  const Attention &a;
  Bundle bundle;
  int head;

  DEVICE explicit Task(const Attention &a)
      : a(a), bundle(a.bundles[(a.firstTask + blockIdx.x) % a.bundleCount]), head((a.firstTask + blockIdx.x) / a.bundleCount) {}

  DEVICE int row(int query) const { return bundle.row + (bundle.first + query) / a.sharing; }
  DEVICE int queryHead(int query) const { return head * a.sharing + (bundle.first + query) % a.sharing; }

  // A query sees the positions from begin to end.
  DEVICE int end(int query) const { return bundle.position + (bundle.first + query) / a.sharing + 1; }
  DEVICE int begin(int query) const { return a.window ? max(0, end(query) - a.window) : 0; }

  DEVICE int firstSpan() const { return begin(0) / spanPositions; }
  DEVICE const uint16_t *keys(int position) const {
    return headOf(a.pages[bundle.firstPage + position / pagePositions] + a.offset, head, {a.dims.key, a.isLatent ? 0 : a.dims.value});
  }
  // partial counts spans from firstSpan.
  DEVICE float *partial(int span, int query) const {
    return a.partials + ((int64_t(blockIdx.x) * a.spans + span) * bundleQueries + query) * (a.dims.value + 2);
  }
};

// Span is a block's positions. Some query sees each of those from start + from to start + to.
struct Span {
  int start, from, to;

  // reaches tells whether that holds for a position in the page from start + first on.
  DEVICE bool reaches(int first) const { return first < to && first + pagePositions > from; }
};

// spanOf returns the block's span. A task's spans are in the grid's y.
DEVICE Span spanOf(const Task &t) {
  int start = (t.firstSpan() + blockIdx.y) * spanPositions;
  return {start, max(0, t.begin(0) - start), min(spanPositions, t.end(t.bundle.count - 1) - start)};
}

using Scores = float[spanPositions][bundleQueries];

// stageQueries puts the numbers of the bundle's queries side by side.
DEVICE void stageQueries(const Task &t, float *queries) {
  int dim = t.a.dims.key, query = threadIdx.x % bundleQueries;
  const float *source = t.a.queries[t.row(query)] + t.queryHead(query) * dim;
#pragma unroll 4
  for (int i = threadIdx.x; i < dim * bundleQueries; i += spanThreads) {
    queries[i] = query < t.bundle.count ? source[i / bundleQueries] : 0;
  }
}

// score multiplies the queries with the keys, two positions in each thread.
DEVICE void score(const Task &t, Span span, Scores &scores, float *queries) {
  int dim = t.a.dims.key, own = 2 * threadIdx.x;
  stageQueries(t, queries);
  __syncthreads();
  if (own + 1 >= span.from && own < span.to) {
    const uint16_t *keys = t.keys(span.start + own) + keyIndex(own % pagePositions, dim);
    float4 sums[2][2] = {};
    for (int first = 0; first < dim; first += tileRows) {
#pragma unroll
      for (int i = 0; i < tileRows; i++) {
        uint32_t pair = load<uint32_t>(keys + (first + i) * tileRows);
#pragma unroll
        for (int half = 0; half < 2; half++) {
          float4 q = load<float4>(queries + (first + i) * bundleQueries + 4 * half);
          sums[0][half] = fma4(q, lowHalf(pair), sums[0][half]);
          sums[1][half] = fma4(q, highHalf(pair), sums[1][half]);
        }
      }
    }
#pragma unroll
    for (int i = 0; i < 4; i++) store(&scores[own + i / 2][i % 2 * 4], sums[i / 2][i % 2]);
  }
  __syncthreads();
}

// addBias changes the scores of the last positions that each query sees.
DEVICE void addBias(const Task &t, Span span, Scores &scores) {
  const RelativeBias &bias = t.a.bias;
  int query = threadIdx.x % bundleQueries, farthest = t.end(query) - bias.extent - span.start;
  int begin = max(span.from, farthest), end = query < t.bundle.count ? min(span.to, t.end(query) - span.start) : 0;
  const float *factors = bias.factors[t.row(query)] + t.queryHead(query) * bias.rank;
  for (int i = begin + threadIdx.x / bundleQueries; i < end; i += spanThreads / bundleQueries) {
    float sum = 0;
    for (int run = 0; run < bias.rank; run++) sum = fmaf(bias.table[run * bias.extent + i - farthest], factors[run], sum);
    scores[i][query] = fmaf(sum, 1 / t.a.scale, scores[i][query]);
  }
  __syncthreads();
}

// weigh turns the scores into softmax terms, and writes down each query's largest score and sum.
DEVICE void weigh(const Task &t, Span span, Scores &scores) {
  constexpr int slices = spanThreads / bundleQueries;
  __shared__ float peaks[slices][bundleQueries], sums[lanes][bundleQueries];
  int query = threadIdx.x % bundleQueries, slice = threadIdx.x / bundleQueries;
  int begin = max(span.from, t.begin(query) - span.start), end = min(span.to, t.end(query) - span.start);

  float peak = -INFINITY;
#pragma unroll 4
  for (int i = begin + slice; i < end; i += slices) peak = fmaxf(peak, scores[i][query]);
  peaks[slice][query] = peak;
  __syncthreads();
  for (int i = 0; i < slices; i++) peak = fmaxf(peak, peaks[i][query]);
#pragma unroll 4
  for (int i = span.from + slice; i < span.to; i += slices) {
    scores[i][query] = i >= begin && i < end ? softmaxTerm((scores[i][query] - peak) * t.a.scale) : 0;
  }
  __syncthreads();
  if (slice < lanes) {
    float sum = 0;
#pragma unroll 16
    for (int i = span.from / lanes * lanes + slice; i < span.to; i += lanes) sum += i >= span.from ? scores[i][query] : 0;
    sums[slice][query] = sum;
  }
  __syncthreads();
  if (slice == 0 && blockIdx.z == 0) {
    store(t.partial(blockIdx.y, query) + t.a.dims.value, make_float2(peak, fold(&sums[0][query], bundleQueries)));
  }
}

// A page's values go through shared memory, mixTiles tiles at a time. Padding puts those in different banks.
constexpr int mixTiles = 8;
constexpr int wordHalves = sizeof(uint4) / sizeof(uint16_t);
constexpr int tileWords = pagePositions * tileRows / wordHalves;
constexpr int paddedTileWords = tileWords + 2;

// wordIndex says where in a head a word of the tiles from firstCol on lies. A latent head's tile is a square of 16 numbers
// from each tile of its keys.
DEVICE int wordIndex(const Attention &a, int firstCol, int word) {
  constexpr int squareWords = tileRows * tileRows / wordHalves;
  if (!a.isLatent) return pagePositions * (a.dims.key + firstCol) + word * wordHalves;
  int col = firstCol + word / tileWords * tileRows, square = word % tileWords / squareWords;
  return (square * a.dims.key + col) * tileRows + word % squareWords * wordHalves;
}

// stagedPair returns two neighbouring numbers of a position's value from a tile.
DEVICE uint32_t stagedPair(const Attention &a, const uint16_t *tile, int slot, int col) {
  if (!a.isLatent) return load<uint32_t>(tile + slot * tileRows + col);
  const uint16_t *first = tile + keyIndex(slot, tileRows) + col * tileRows;
  return first[0] | uint32_t(first[tileRows]) << 16;
}

// mix sums the values from column firstCol on, times the terms. A thread has two columns of two queries.
DEVICE void mix(const Task &t, Span span, const Scores &terms, uint4 *staged, int firstCol) {
  constexpr int threadLoads = mixTiles * tileWords / spanThreads, pairs = mixTiles * tileRows / 2;
  int words = min(mixTiles, (t.a.dims.value - firstCol) / tileRows) * tileWords;
  int col = threadIdx.x % pairs * 2, query = threadIdx.x / pairs * 2;
  bool isNeeded = firstCol + col < t.a.dims.value && query < t.bundle.count;
  const uint16_t *values = reinterpret_cast<const uint16_t *>(staged + col / tileRows * paddedTileWords);

  uint4 ahead[threadLoads] = {};
  auto readAhead = [&](int first) {
    const uint16_t *head = t.keys(span.start + first);
#pragma unroll
    for (int i = 0; i < threadLoads; i++) {
      if (int word = i * spanThreads + threadIdx.x; word < words) ahead[i] = load<uint4>(head + wordIndex(t.a, firstCol, word));
    }
  };
  readAhead(span.from);
  float4 sums = splat(0);
  for (int first = span.from / pagePositions * pagePositions; first < span.to; first += pagePositions) {
#pragma unroll
    for (int i = 0; i < threadLoads; i++) {
      int word = i * spanThreads + threadIdx.x;
      staged[word / tileWords * paddedTileWords + word % tileWords] = ahead[i];
    }
    __syncthreads();
    if (first + pagePositions < span.to) readAhead(first + pagePositions);
    int end = isNeeded ? min(span.to, first + pagePositions) : 0;
#pragma unroll 8
    for (int i = max(span.from, first); i < end; i++) {
      uint32_t pair = stagedPair(t.a, values, i - first, col % tileRows);
      float2 term = load<float2>(&terms[i][query]);
      sums = make_float4(fmaf(lowHalf(pair), term.x, sums.x), fmaf(highHalf(pair), term.x, sums.y),
                         fmaf(lowHalf(pair), term.y, sums.z), fmaf(highHalf(pair), term.y, sums.w));
    }
    __syncthreads();
  }
  if (isNeeded) {
    store(t.partial(blockIdx.y, query) + firstCol + col, make_float2(sums.x, sums.y));
    store(t.partial(blockIdx.y, query + 1) + firstCol + col, make_float2(sums.z, sums.w));
  }
}

KERNEL(spanThreads) attendSpan(const Attention a) {
  __shared__ float4 scoreWords[sizeof(Scores) / sizeof(float4)];
  __shared__ uint4 staged[maxKeyDim * bundleQueries / 4];  // the queries first, and then values
  static_assert(sizeof(staged) >= mixTiles * paddedTileWords * sizeof(uint4));
  Scores &scores = reinterpret_cast<Scores &>(scoreWords);

  Task t(a);
  Span span = spanOf(t);
  if (span.to <= 0) return;
  score(t, span, scores, reinterpret_cast<float *>(staged));
  if (a.bias.extent) addBias(t, span, scores);
  weigh(t, span, scores);
  for (int col = 0; col < a.dims.value; col += mixTiles * tileRows) mix(t, span, scores, staged, col);
}

// mergeSpans has the task's queries in the grid's y.
KERNEL(blockThreads) mergeSpans(const Attention a) {
  Task t(a);
  int query = blockIdx.y;
  if (query >= t.bundle.count) return;
  int first = t.begin(query) / spanPositions - t.firstSpan(), last = (t.end(query) - 1) / spanPositions - t.firstSpan();
  for (int col = threadIdx.x; col < a.dims.value; col += blockThreads) {
    float peak = -INFINITY, sum = 0, total = 0;
    for (int span = first; span <= last; span++) {
      const float *partial = t.partial(span, query);
      float larger = fmaxf(peak, partial[a.dims.value]);
      float correction = softmaxTerm((peak - larger) * a.scale), weight = softmaxTerm((partial[a.dims.value] - larger) * a.scale);
      sum = fmaf(partial[a.dims.value + 1], weight, sum * correction);
      total = fmaf(partial[col], weight, total * correction);
      peak = larger;
    }
    if (a.sinks.data) sum += softmaxTerm(fmaf(-peak, a.scale, a.sinks[t.row(query)][t.queryHead(query)]));
    a.out[t.row(query)][t.queryHead(query) * a.dims.value + col] = total * (1 / sum);
  }
}
