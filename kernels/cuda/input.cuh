// The inputs of quantized products: activations rounded to 8 bits.
#pragma once

#include "common.cuh"

constexpr int inputCols = 32;
constexpr int inputSteps = inputCols / 4;

// Input is inputCols activations. The records of one block of weights have the same scale.
struct alignas(16) Input {
  int quants[inputSteps];
  float scale;
  int sums[2];  // of each half's quants
  int padding;
};

// largestOf returns the largest magnitude among the threads that share a scale: a part of a warp, a warp, or two.
DEVICE float largestOf(float magnitude, int scaleCols) {
  constexpr int warpThreads = 32;
  __shared__ float ofWarps[maxRowThreads / warpThreads];
  for (int other = 1; other < min(scaleCols / 4, warpThreads); other *= 2) {
    magnitude = fmaxf(magnitude, __shfl_xor_sync(wholeWarp, magnitude, other));
  }
  if (scaleCols / 4 <= warpThreads) return magnitude;
  int warp = threadIdx.x / warpThreads;
  if (threadIdx.x % warpThreads == 0) ofWarps[warp] = magnitude;
  __syncthreads();
  return fmaxf(magnitude, ofWarps[warp ^ 1]);
}

// quantize stores a thread's four values, from col on, in a row of inputs. Eight threads share a record.
// scaleCols is a power of two from 32 to 256. All threads must call it, those beyond the row too.
DEVICE void quantize(Input *row, int col, int cols, int scaleCols, float4 v) {
  float magnitude = fmaxf(fmaxf(fmaxf(fabsf(v.x), fabsf(v.y)), fmaxf(fabsf(v.z), fabsf(v.w))), 1e-20f);
  magnitude = largestOf(magnitude, scaleCols);
  v = v * splat(127 / magnitude);
  int x = __float2int_rn(v.x), y = __float2int_rn(v.y), z = __float2int_rn(v.z), w = __float2int_rn(v.w);
  int sum = x + y + z + w;
  sum += __shfl_xor_sync(wholeWarp, sum, 1);
  sum += __shfl_xor_sync(wholeWarp, sum, 2);
  if (col >= cols) return;

  Input &in = row[col / inputCols];
  int step = col % inputCols / 4;
  in.quants[step] = __byte_perm(__byte_perm(x, y, 0x40), __byte_perm(z, w, 0x40), 0x5410);
  if (step % 4 == 0) in.sums[step / 4] = sum;
  if (step == 0) in.scale = magnitude * float(1.0 / 127);
}

// GLUForm is device.GLUForm.
enum class GLUForm : int { swiGLU, geGLU, clampedSwiGLU, clampedOffset, capped };

struct Activation {
  Input *inputs;  // if null, the result replaces gate
  Rows gate, up;
  int cols, scaleCols;
  GLUForm form;
  float gateLimit, upLimit;
  int hasGate;  // if not, gate is the same rows as up
};

DEVICE float gated(float gate, float up, const Activation &a) {
  if (!a.hasGate) return fmaxf(up, 0) * fmaxf(up, 0);
  if (a.form == GLUForm::capped) return capped(gate, a.gateLimit) * timesSigmoid(capped(up, a.upLimit), gate);
  if (a.form == GLUForm::clampedSwiGLU || a.form == GLUForm::clampedOffset) gate = fminf(gate, a.gateLimit), up = clamp(up, a.upLimit);
  if (a.form == GLUForm::clampedOffset) {
    constexpr double steepness = 1.702;
    gate *= float(steepness), up = (up + 1) * float(1 / steepness);
  }
  constexpr double linear = 1.5957691216057307118, cubic = linear * 0.044715;  // sqrt(8 / pi)
  return timesSigmoid(gate * up, a.form == GLUForm::geGLU ? gate * fmaf(gate * gate, float(cubic), float(linear)) : gate);
}

// activate makes the hidden rows of feed-forward networks, as their down matrices take them.
KERNEL(blockThreads) activate(const Activation a) {
  int row = blockIdx.x, col = threadCol();
  float4 v = splat(0);
  if (col < a.cols) {
    v = each(load<float4>(a.gate[row] + col), load<float4>(a.up[row] + col),
             [&](float gate, float up) { return gated(gate, up, a); });
  }
  if (a.inputs) {
    quantize(a.inputs + int64_t(row) * (a.cols / inputCols), col, a.cols, a.scaleCols, v);
  } else if (col < a.cols) {
    store(a.gate[row] + col, v);
  }
}
