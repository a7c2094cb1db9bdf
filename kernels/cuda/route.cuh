// Choosing each row's experts. The grid's x is rows, and a block has any number of threads.
#pragma once

#include "common.cuh"

constexpr int maxExperts = 4096;  // the most that a model may have

struct Choice {
  int expert;
  float weight;
};

struct Routing {
  Choice *choices;  // topK for each row, best first
  Rows logits;
  int experts, topK;
  int overAll;  // whether the softmax is over all experts, or over the chosen
};

// orderOf is monotonic, and ranks NaN too, so that every place is filled whatever the logits are.
DEVICE int orderOf(float logit) {
  int bits = __float_as_uint(logit), magnitude = bits & 0x7fffffff;
  return bits < 0 ? -magnitude : magnitude;
}

KERNEL(maxRowThreads) route(const Routing a) {
  __shared__ int orders[maxExperts];
  __shared__ uint16_t ranked[maxExperts];
  __shared__ float sum;
  float *terms = reinterpret_cast<float *>(orders);  // once the ranks are known
  const float *logits = a.logits[blockIdx.x];
  for (int e = threadIdx.x; e < a.experts; e += blockDim.x) orders[e] = orderOf(logits[e]);
  __syncthreads();
  for (int e = threadIdx.x; e < a.experts; e += blockDim.x) {
    int rank = 0, own = orders[e];
#pragma unroll 16
    for (int other = 0; other < a.experts; other++) rank += (orders[other] > own) | ((orders[other] == own) & (other < e));
    ranked[rank] = e;
  }
  __syncthreads();
  int count = a.overAll ? a.experts : a.topK;
  auto summand = [&](int i) { return a.overAll ? i : int(ranked[i]); };
  for (int i = threadIdx.x; i < count; i += blockDim.x) terms[summand(i)] = exp(double(logits[summand(i)] - logits[ranked[0]]));
  __syncthreads();
  if (threadIdx.x == 0) {
    float total = 0;
#pragma unroll 16
    for (int i = 0; i < count; i++) total += terms[summand(i)];
    sum = total;
  }
  __syncthreads();
  for (int i = threadIdx.x; i < a.topK; i += blockDim.x)
    a.choices[blockIdx.x * a.topK + i] = {ranked[i], terms[ranked[i]] / sum};
}
