// Numbers and rows, as all kernels see them.
#pragma once

#include <cuda_fp16.h>
#include <math.h>
#include <stdint.h>

#define KERNEL(threads) extern "C" __global__ void __launch_bounds__(threads)
#define DEVICE __device__ __forceinline__

constexpr int blockThreads = 128;  // unless a kernel says otherwise
constexpr int maxRowThreads = 512;  // of a block that takes a whole row
constexpr int tileRows = 16;
constexpr int tileQuads = tileRows / 4;  // a quad is four neighbouring rows, which one load covers
constexpr int lanes = 8;                 // running sums in a reduction, as on the CPU
constexpr unsigned wholeWarp = 0xffffffff;

// Rows is a buffer of activations. Every row starts on 16 bytes.
struct Rows {
  float *data;
  int64_t stride;

  DEVICE float *operator[](int row) const { return data + row * stride; }
};

// RowList is row numbers: those listed, or without a list those from first on.
struct RowList {
  const int *list;
  int64_t first;

  DEVICE int operator[](int i) const { return list ? list[i] : int(first) + i; }
};

template <class T> DEVICE T load(const void *from) { return *static_cast<const T *>(from); }
template <class T> DEVICE void store(void *to, T value) { *static_cast<T *>(to) = value; }

// prefetch starts to bring a line into the GPU's cache.
DEVICE void prefetch([[maybe_unused]] const void *line) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.L2 [%0];" ::"l"(line));
#endif
}

// prefetchBytes has a block prefetch the bytes from one offset up to another.
DEVICE void prefetchBytes(const uint8_t *start, int from, int to) {
  constexpr int lineBytes = 128;
#pragma unroll 1
  for (int at = from + threadIdx.x * lineBytes; at < to; at += blockThreads * lineBytes) prefetch(start + at);
}

// threadCol is the first of a thread's four columns, where the grid's x is rows and its y covers columns.
DEVICE int threadCol() { return 4 * (blockIdx.y * blockThreads + threadIdx.x); }

DEVICE float4 splat(float v) { return make_float4(v, v, v, v); }
DEVICE float4 operator+(float4 a, float4 b) { return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w); }
DEVICE float4 operator*(float4 a, float4 b) { return make_float4(a.x * b.x, a.y * b.y, a.z * b.z, a.w * b.w); }

DEVICE float4 fma4(float4 a, float b, float4 c) {
  return make_float4(fmaf(a.x, b, c.x), fmaf(a.y, b, c.y), fmaf(a.z, b, c.z), fmaf(a.w, b, c.w));
}

template <class Vector> DEVICE auto element(Vector v, int i) { return i == 0 ? v.x : i == 1 ? v.y : i == 2 ? v.z : v.w; }

template <class Function> DEVICE float4 each(float4 a, float4 b, Function f) {
  return make_float4(f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w));
}

DEVICE float lowHalf(uint32_t pair) { return __half2float(__ushort_as_half(uint16_t(pair))); }
DEVICE float highHalf(uint32_t pair) { return lowHalf(pair >> 16); }

DEVICE float4 loadHalves(const void *from) {
  uint2 pairs = load<uint2>(from);
  return make_float4(lowHalf(pairs.x), highHalf(pairs.x), lowHalf(pairs.y), highHalf(pairs.y));
}

DEVICE float clamp(float v, float limit) { return fmaxf(-limit, fminf(v, limit)); }

// fold adds up the running sums of a reduction, which lie stride apart.
DEVICE float fold(const float *s, int stride) {
  return ((s[0] + s[4 * stride]) + (s[2 * stride] + s[6 * stride])) +
         ((s[stride] + s[5 * stride]) + (s[3 * stride] + s[7 * stride]));
}

// exponential is the CPU's e^x. The hardware's own would differ in the last bits.
DEVICE float exponential(float x) {
  constexpr double ln2 = 0.693147180559945309417, ln2High = 0.693359375;
  x = clamp(x, 80);
  float n = rintf(x * float(1 / ln2));
  float r = fmaf(n, float(ln2High - ln2), fmaf(n, float(-ln2High), x));
  float series = fmaf(fmaf(float(1.0 / 720), r, float(1.0 / 120)), r, float(1.0 / 24));
  series = fmaf(fmaf(fmaf(fmaf(series, r, float(1.0 / 6)), r, 0.5f), r, 1.0f), r, 1.0f);
  return series * __uint_as_float(uint32_t(int(n) + 127) << 23);
}

// softmaxTerm keeps subnormal numbers out.
DEVICE float softmaxTerm(float exponent) { return exponent < -60 ? 0 : exponential(exponent); }

DEVICE float timesSigmoid(float v, float logit) { return v / (1 + exponential(-logit)); }

// capped is limit * tanh(v / limit).
DEVICE float capped(float v, float limit) {
  float e = exponential(v * (-2 / limit));
  return (1 - e) * limit / (1 + e);
}
