// Runs a kernel's threads as fibers, and turns their crashes into errors.
//
// A warp runs as far as it can before the next one starts, and a lane likewise. Launches go through blocks, warps and
// lanes forwards or backwards. So a missing __syncthreads gives a wrong result.
#pragma once
#include <cuda.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>

#include <atomic>

#include "kernel.h"
#include "vram.h"

#ifndef __x86_64__
#error "switch_stack is written for x86-64"
#endif

uint3 threadIdx, blockIdx, blockDim, gridDim;
extern "C" __attribute__((visibility("hidden"))) uint64_t shared_begin[], shared_end[];  // see shared.ld

namespace standin {

constexpr unsigned max_threads = 1024, warp_size = 32;

struct Launch {
  const Compiled *kernel;
  uint3 grid, block;
  std::vector<char> args;
  bool uses_shared, backwards;
};

// Leaves this stack in *from, and goes on where to was left.
__attribute__((always_inline)) inline void switch_stack(void **from, void *to) {
  asm volatile(
      "sub $128, %%rsp; push %%rbp; lea 1f(%%rip), %%rax; push %%rax; mov %%rsp, (%0)\n"
      "mov %1, %%rsp; pop %%rax; jmp *%%rax\n"
      "1: pop %%rbp; add $128, %%rsp"
      : "+D"(from), "+S"(to)
      :
      : "rax", "rbx", "rcx", "rdx", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15", "xmm0", "xmm1", "xmm2", "xmm3",
        "xmm4", "xmm5", "xmm6", "xmm7", "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15", "memory",
        "cc");
}

class Processor {
 public:
  // Takes over the signals of a crash, and passes on those that no kernel caused.
  void start() {
    stacks = reserve(max_threads * stack_bytes);
    for (unsigned i = 0; i < max_threads; i++) {
      mprotect(stacks + i * stack_bytes + page_bytes, stack_bytes - page_bytes, PROT_READ | PROT_WRITE);
    }
    struct sigaction action = {};
    action.sa_sigaction = on_signal;
    action.sa_flags = SA_SIGINFO | SA_ONSTACK | SA_RESTART;
    sigfillset(&action.sa_mask);
    for (int signal : {SIGSEGV, SIGBUS}) sigaction(signal, &action, &previous[signal]);
  }

  CUresult run(const Launch &l, Vram &memory) {
    launch = &l, vram = &memory, result = CUDA_SUCCESS;
    gridDim = l.grid, blockDim = l.block;
    count = l.block.x * l.block.y * l.block.z;
    for (unsigned i = 0; i < count; i++) threads[i].index = position(i, l.block);
    if (l.uses_shared) std::fill(&shared_begin[0], &shared_end[0], garbage);
    runner = pthread_self();
    size_t blocks = size_t(l.grid.x) * l.grid.y * l.grid.z;
    for (size_t i = 0; i < blocks && !result; i++) {
      blockIdx = position(nth(i, blocks), l.grid);
      run_block();
    }
    runner = 0;
    return result;
  }

  void meet_block(int line) {
    current->line = line;
    pause(at_block);
  }

  uint64_t meet_warp(unsigned mask, uint64_t value, unsigned source) {
    Thread *t = current;
    t->mask = mask, t->brought = value, t->source = source;
    pause(at_warp);
    return t->got;
  }

  // Ends the launch from inside one of its threads.
  [[noreturn]] void abandon(CUresult code, const char *what, const char *file = "", int line = 0) {
    fail(code, what, file, line);
    pause(done);
    __builtin_unreachable();
  }

 private:
  enum State { ready, at_warp, at_block, done };

  struct Thread {
    void *stack;
    State state;
    uint3 index;
    int line;               // at_block
    unsigned mask, source;  // at_warp
    uint64_t brought, got;
  };

  static constexpr size_t stack_bytes = 128 << 10;

  static uint3 position(size_t i, uint3 size) {
    return {unsigned(i % size.x), unsigned(i / size.x % size.y), unsigned(i / size.x / size.y)};
  }

  size_t nth(size_t i, size_t n) const { return launch->backwards ? n - 1 - i : i; }

  void pause(State state) {
    current->state = state;
    switch_stack(&current->stack, home);
  }

  void fail(CUresult code, const char *what, const char *file = "", int line = 0) {
    result = code;
    fprintf(stderr, "stand-in: kernel %s, block (%u,%u,%u), thread (%u,%u,%u): %s", launch->kernel->name, blockIdx.x,
            blockIdx.y, blockIdx.z, threadIdx.x, threadIdx.y, threadIdx.z, what);
    fprintf(stderr, line ? " at %s:%d\n" : "\n", file, line);
  }

  void run_block() {
    for (unsigned i = 0; i < count; i++) {
      // The stacks' tops are staggered, or all would fall into one set of the cache.
      void **top = reinterpret_cast<void **>(stacks + (i + 1) * stack_bytes - i % 64 * 192) - 2;
      *top = reinterpret_cast<void *>(enter);
      threads[i].stack = top, threads[i].state = ready;
    }
    unsigned warps = (count + warp_size - 1) / warp_size;
    do {
      for (unsigned i = 0; i < warps && !result; i++) {
        unsigned first = nth(i, warps) * warp_size;
        run_warp(threads + first, std::min(warp_size, count - first));
      }
    } while (!result && release_block());
  }

  void run_warp(Thread *lanes, unsigned n) {
    do {
      for (unsigned i = 0; i < n && !result; i++) {
        current = lanes + nth(i, n);
        if (current->state != ready) continue;
        threadIdx = current->index;
        switch_stack(&home, current->stack);
      }
    } while (!result && release_warp(lanes, n));
  }

  // Lets each group of lanes go on that is complete. Lanes that have returned are not waited for.
  bool release_warp(Thread *lanes, unsigned n) {
    unsigned alive = 0, waiting = 0;
    for (unsigned i = 0; i < n; i++) {
      alive |= unsigned(lanes[i].state != done) << i;
      waiting |= unsigned(lanes[i].state == at_warp) << i;
    }
    bool released = false;
    for (unsigned left = waiting; left;) {
      unsigned mask = lanes[__builtin_ctz(left)].mask, group = 0;
      for (unsigned i = 0; i < n; i++) group |= unsigned(lanes[i].mask == mask) << i;
      group &= left;
      left &= ~group;
      if (group != (mask & alive)) continue;
      released = true;
      for (unsigned i = 0; i < n; i++) {
        if (!(group >> i & 1)) continue;
        lanes[i].got = group >> lanes[i].source & 1 ? lanes[lanes[i].source].brought : garbage;
        lanes[i].state = ready;
      }
    }
    if (waiting && !released) fail(CUDA_ERROR_LAUNCH_FAILED, "the lanes of a mask do not all meet");
    return released;
  }

  bool release_block() {
    int line = 0;
    for (unsigned i = 0; i < count; i++) {
      if (threads[i].state != at_block) continue;
      if (line && line != threads[i].line) {
        fail(CUDA_ERROR_LAUNCH_FAILED, "threads wait at different __syncthreads", "line", line);
        return false;
      }
      line = threads[i].line, threads[i].state = ready;
    }
    return line;
  }

  static void enter();
  static void on_signal(int signal, siginfo_t *info, void *context);

  const Launch *launch;
  Vram *vram;
  CUresult result;
  Thread threads[max_threads], *current;
  unsigned count;
  char *stacks;
  void *home;                     // the stack of run
  std::atomic<pthread_t> runner;  // the system's thread that is inside run, or 0
  struct sigaction previous[NSIG];
};

inline Processor processor;

inline void Processor::enter() {
  processor.launch->kernel->run(processor.launch->args.data());
  processor.pause(done);
}

inline void Processor::on_signal(int signal, siginfo_t *info, void *context) {
  if (processor.runner != pthread_self()) return processor.previous[signal].sa_sigaction(signal, info, context);
  if (signal == SIGSEGV && processor.vram->open(static_cast<char *>(info->si_addr))) return;
  pthread_sigmask(SIG_SETMASK, &static_cast<ucontext_t *>(context)->uc_sigmask, nullptr);
  processor.abandon(CUDA_ERROR_ILLEGAL_ADDRESS, "an access outside of all allocations");
}

void meet_block(int line) { processor.meet_block(line); }

uint64_t meet_warp(unsigned mask, uint64_t value, unsigned source) { return processor.meet_warp(mask, value, source); }

// The checks that -fsanitize=alignment,bounds puts into the kernels end here.
struct SourcePlace {
  const char *file;
  int line;
};

extern "C" void __ubsan_handle_type_mismatch_v1_abort(void *data, void *) {
  auto *place = static_cast<SourcePlace *>(data);
  processor.abandon(CUDA_ERROR_MISALIGNED_ADDRESS, "a misaligned access", place->file, place->line);
}

extern "C" void __ubsan_handle_out_of_bounds_abort(void *data, void *) {
  auto *place = static_cast<SourcePlace *>(data);
  processor.abandon(CUDA_ERROR_ILLEGAL_ADDRESS, "an index outside of its array", place->file, place->line);
}

}  // namespace standin
