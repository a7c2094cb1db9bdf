// What the kernels and the stand-in know of each other.
#pragma once
#include <stddef.h>
#include <stdint.h>

struct uint3 { unsigned x, y, z; };

// One thread of one kernel runs at a time in the whole process.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace standin {

// Every two, four or eight bytes of this are a NaN, and as an index or a pointer far out of range.
constexpr uint64_t garbage = 0x7ff77ff77ff77ff7;

// Waits for the whole block, whose threads must all come from the same line.
void meet_block(int line);

// Waits for the lanes of mask, and returns the value that the lane source brought.
uint64_t meet_warp(unsigned mask, uint64_t value, unsigned source);

// Compiled is a kernel, compiled for the CPU. Each one adds itself to a list.
struct Compiled {
  Compiled(const char *name, size_t arg_bytes, void (*run)(const void *args));
  const char *name;
  size_t arg_bytes;
  void (*run)(const void *args);
  const Compiled *next;
};

template <class Args> Args args_of(void (*)(Args));

}  // namespace standin

// The build script writes this after the source, for each entry of its PTX. The list is no shared memory: see shared.ld.
#define STANDIN_KERNEL(name) \
  __attribute__((section(".data"))) static standin::Compiled compiled_##name( \
      #name, sizeof(standin::args_of(name)), \
      [](const void *args) { name(*static_cast<const decltype(standin::args_of(name)) *>(args)); });
