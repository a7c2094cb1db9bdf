// The part of CUDA C++ that the kernels use, for the CPU.
#pragma once
#include <math.h>
#include <string.h>

#include "kernel.h"

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
// Blocks run one after another, so all can have the same.
#define __shared__ static

#define STANDIN_VECTORS(T, name) \
  struct alignas(2 * sizeof(T)) name##2 { T x, y; }; \
  struct alignas(4 * sizeof(T)) name##4 { T x, y, z, w; }; \
  inline name##2 make_##name##2(T x, T y) { return {x, y}; } \
  inline name##4 make_##name##4(T x, T y, T z, T w) { return {x, y, z, w}; }
STANDIN_VECTORS(int, int)
STANDIN_VECTORS(unsigned, uint)
STANDIN_VECTORS(float, float)

inline void __syncthreads(int line = __builtin_LINE()) { standin::meet_block(line); }

template <class T> T __shfl_sync(unsigned mask, T value, unsigned source) {
  uint64_t bits = 0;
  memcpy(&bits, &value, sizeof value);
  bits = standin::meet_warp(mask, bits, source % 32);
  memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> T __shfl_xor_sync(unsigned mask, T value, unsigned flip) {
  return __shfl_sync(mask, value, (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) ^ flip);
}

inline int min(int a, int b) { return a < b ? a : b; }
inline int max(int a, int b) { return a > b ? a : b; }
inline unsigned min(unsigned a, unsigned b) { return a < b ? a : b; }
inline unsigned max(unsigned a, unsigned b) { return a > b ? a : b; }

inline int __dp4a(int a, int b, int sum) {
  return sum + int8_t(a) * int8_t(b) + int8_t(a >> 8) * int8_t(b >> 8) + int8_t(a >> 16) * int8_t(b >> 16) +
         (a >> 24) * (b >> 24);
}

// Each of the selector's four low nibbles picks a byte by its three low bits.
inline unsigned __byte_perm(unsigned low, unsigned high, unsigned selector) {
  uint64_t bytes = uint64_t(high) << 32 | low;
  unsigned picked = 0;
  for (int i = 0; i < 4; i++) picked |= unsigned(uint8_t(bytes >> 8 * (selector >> 4 * i & 7))) << 8 * i;
  return picked;
}

// One thread runs at a time.
inline int atomicAdd(int *sum, int value) { return (*sum += value) - value; }

inline int __popc(unsigned x) { return __builtin_popcount(x); }

inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
  return (uint64_t(high) << 32 | low) >> (shift & 31);
}

inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline float __uint_as_float(unsigned x) { return __builtin_bit_cast(float, x); }

// Unlike a cast, it saturates, and makes 0 of a NaN.
inline int __float2int_rn(float x) {
  return x != x ? 0 : x >= 0x1p31f ? INT32_MAX : x <= -0x1p31f ? INT32_MIN : int(rintf(x));
}
