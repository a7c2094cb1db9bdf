// The one translation unit. Each kernel takes one struct, which internal/device/cuda/arguments.go mirrors.
//
// A product and a sum are fused only where fmaf says so, which makes the bits those of the Go twins.

#include "attention.cuh"
#include "attention_few.cuh"
#include "chain.cuh"
#include "convolution.cuh"
#include "delta.cuh"
#include "embed.cuh"
#include "float_product.cuh"
#include "gen_formats.cuh"
#include "index.cuh"
#include "input.cuh"
#include "mamba.cuh"
#include "pooling.cuh"
#include "quantized_product.cuh"
#include "route.cuh"
#include "rows.cuh"
#include "runs.cuh"
#include "sparse.cuh"

#define FORMAT_KERNELS(KIND, FORMAT)                                                     \
  KERNEL(blockThreads) multiplyFew##FORMAT(const Products a) { KIND::few<FORMAT>(a); }   \
  KERNEL(blockThreads) multiplyMany##FORMAT(const Products a) { KIND::many<FORMAT>(a); } \
  KERNEL(blockThreads) embed##FORMAT(const Embedding a) { KIND::embed<FORMAT>(a); }

EACH_FORMAT(FORMAT_KERNELS)
