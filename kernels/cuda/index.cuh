// Choosing the blocks of positions that a row attends to. A row's scratch memory has a rank for each block that it sees.
#pragma once

#include "sparse.cuh"

struct Index {
  Group group;
  Entries keys;
  Rows dst, queries;
  Rows weights;  // its data is null for ones
  int heads, chosen;
};

// rankOf orders scores as the CPU does, which gives a NaN a place too.
DEVICE uint32_t rankOf(float score) {
  uint32_t bits = __float_as_uint(score);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

// scoreBlocks has a thread for each block, which takes its key through a bundle of heads at a time.
KERNEL(blockThreads) scoreBlocks(const Index a) {
  __shared__ float4 queries[maxKeyDim][bundleQueries / 4];
  SparseRow r = a.group.rows[blockIdx.x];
  if (int(blockIdx.y) * blockThreads >= r.count) return;
  int block = blockIdx.y * blockThreads + threadIdx.x, dim = a.keys.size, stride = a.keys.perPage();
  float total = 0;
  for (int first = 0; first < a.heads; first += bundleQueries) {
    int count = min(bundleQueries, a.heads - first), own = threadIdx.x % bundleQueries;
    for (int i = threadIdx.x; i < dim * bundleQueries; i += blockThreads) {
      reinterpret_cast<float *>(queries)[i] = own < count ? a.queries[r.row][(first + own) * dim + i / bundleQueries] : 0;
    }
    __syncthreads();
    if (block < r.count) {
      const uint16_t *key = a.keys.at(a.group.pages + r.firstPage, block);
      float4 low = splat(0), high = splat(0);
#pragma unroll 16
      for (int i = 0; i < dim; i++) {
        float number = lowHalf(key[i * stride]);
        low = fma4(queries[i][0], number, low), high = fma4(queries[i][1], number, high);
      }
#pragma unroll
      for (int head = 0; head < bundleQueries; head++) {
        float product = fmaxf(0, element(head < 4 ? low : high, head % 4));
        if (head < count) total = fmaf(product, a.weights.data ? a.weights[r.row][first + head] : 1, total);
      }
    }
    __syncthreads();
  }
  if (block < r.count) static_cast<uint32_t *>(r.scratch)[block] = rankOf(total);
}

constexpr int choiceThreads = 256;  // one for each value of a byte

DEVICE int sumOf(const int *counts, int from, int to) {
  int sum = 0;
#pragma unroll 8
  for (int i = from; i < to; i++) sum += counts[i];
  return sum;
}

// Cut says what is chosen: all ranks above least, and the first so many ties with it.
struct Cut {
  uint32_t least;
  int ties;
};

// findCut finds the rank of the last block to be chosen, a byte at a time.
DEVICE Cut findCut(const uint32_t *ranks, int count, int chosen) {
  __shared__ int counts[choiceThreads];
  __shared__ Cut found;
  Cut cut = {0, chosen};
  uint32_t known = 0;
#pragma unroll 1
  for (int shift = 24; shift >= 0; shift -= 8) {
    counts[threadIdx.x] = 0;
    __syncthreads();
    for (int i = threadIdx.x; i < count; i += choiceThreads) {
      if ((ranks[i] & known) == cut.least) atomicAdd(&counts[ranks[i] >> shift & 0xff], 1);
    }
    __syncthreads();
    if (counts[threadIdx.x] > 0) {
      int left = cut.ties - sumOf(counts, threadIdx.x + 1, choiceThreads);
      if (left > 0 && left <= counts[threadIdx.x]) found = {cut.least | threadIdx.x << shift, left};
    }
    __syncthreads();
    cut = found, known |= 0xffu << shift;
  }
  return cut;
}

// chooseBlocks gives each thread a run of blocks. What the runs before it hold tells it where to write.
KERNEL(choiceThreads) chooseBlocks(const Index a) {
  __shared__ int above[choiceThreads], tied[choiceThreads];
  SparseRow r = a.group.rows[blockIdx.x];
  const uint32_t *ranks = static_cast<const uint32_t *>(r.scratch);
  Cut cut = findCut(ranks, r.count, a.chosen);
  int run = (r.count + choiceThreads - 1) / choiceThreads, from = threadIdx.x * run, to = min(from + run, r.count);
  int better = 0, ties = 0;
  for (int i = from; i < to; i++) better += ranks[i] > cut.least, ties += ranks[i] == cut.least;
  above[threadIdx.x] = better, tied[threadIdx.x] = ties;
  __syncthreads();
  if (better + ties == 0) return;
  ties = sumOf(tied, 0, threadIdx.x);
  float *out = a.dst[r.row] + sumOf(above, 0, threadIdx.x) + min(ties, cut.ties);
  for (int i = from; i < to; i++) {
    ties += ranks[i] == cut.least;
    if (ranks[i] > cut.least || (ranks[i] == cut.least && ties <= cut.ties)) *out++ = i;
  }
}
