// A context's state, and the settings that it reads from the environment when it is made.
#pragma once
#include <cuda.h>
#include <stdlib.h>
#include <string.h>

#include <map>
#include <memory>

#include "vram.h"
#include "ptx.h"
#include "schedule.h"

namespace standin {

[[noreturn]] inline void refuse_setting(const char *name, const char *wanted) {
  fprintf(stderr, "stand-in: %s is %s, and must be %s\n", name, getenv(name), wanted);
  _exit(2);
}

inline uint64_t setting(const char *name, uint64_t otherwise) {
  const char *text = getenv(name);
  if (!text || !*text) return otherwise;
  char *end;
  uint64_t value = strtoull(text, &end, 10);
  if (*end) refuse_setting(name, "a number");
  return value;
}

inline Order order_setting() {
  const char *name = "CUDA_STANDIN_ORDER", *text = getenv(name);
  if (!text || !*text || !strcmp(text, "random")) return Order::random;
  if (!strcmp(text, "late")) return Order::late;
  if (!strcmp(text, "copies-first")) return Order::copies_first;
  if (!strcmp(text, "kernels-first")) return Order::kernels_first;
  refuse_setting(name, "late, copies-first, kernels-first or random");
}

inline size_t vram_setting() { return setting("CUDA_STANDIN_VRAM_BYTES", 1 << 30); }
inline int driver_version_setting() { return setting("CUDA_STANDIN_DRIVER_VERSION", 12090); }

// Handles gives out handles that are never used again, so that a stale one is noticed.
template <class Handle, class T> struct Handles : std::map<Handle, T> {
  Handle add(T thing) {
    Handle handle = static_cast<Handle>(malloc(1));
    this->emplace(handle, std::move(thing));
    return handle;
  }

  T *get(Handle handle) {
    auto found = this->find(handle);
    return found == this->end() ? nullptr : &found->second;
  }
};

struct Function {
  CUmodule module;
  Entry entry;
  const Compiled *compiled;
};

struct Context {
  Vram vram{vram_setting()};
  Pinned pinned;
  Schedule schedule{order_setting(), setting("CUDA_STANDIN_SEED", 1)};
  Handles<CUstream, Stream *> streams;
  Handles<CUevent, Point> events;
  Handles<CUmodule, Ptx> modules;
  Handles<CUfunction, Function> functions;
  CUresult fault = CUDA_SUCCESS;  // sticky

  // Each counts down, and the one that reaches 0 fails.
  int64_t allocations_left = setting("CUDA_STANDIN_FAIL_ALLOC", 0);
  int64_t launches_left = setting("CUDA_STANDIN_FAIL_LAUNCH", 0);

  size_t held() const { return vram.count() + pinned.count() + streams.size() + events.size() + modules.size(); }

  void fail(CUresult code, const char *what) {
    if (fault) return;
    fault = code;
    fprintf(stderr, "stand-in: %s\n", what);
  }

  // Queues work that is dropped after a fault.
  template <class Work> CUresult queue(CUstream handle, Kind kind, Work work, Point after = {}) {
    Stream **stream = streams.get(handle);
    if (!stream) return CUDA_ERROR_INVALID_HANDLE;  // the default stream too, which Sluice does not use
    schedule.add(*stream, kind, [this, work = std::move(work)] { if (!fault) work(); }, after);
    return CUDA_SUCCESS;
  }

  // For a copy whose turn has come: whether its memory is still there.
  bool reaches(const char *address, size_t bytes) {
    if (vram.open(address) || pinned.holds(address, bytes)) return true;
    fail(CUDA_ERROR_ILLEGAL_ADDRESS, "memory was freed or unpinned before its copy ran");
    return false;
  }
};

}  // namespace standin
