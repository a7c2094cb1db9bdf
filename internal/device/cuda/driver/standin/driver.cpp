// A libcuda.so.1 for tests, which runs the kernels on the CPU. docs/gpu-testing.md says what it checks.
// This file has the driver's functions. One lock covers them all, and queued work runs inside them.

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <mutex>

#include "context.h"
#include "processor.h"

using namespace standin;

namespace {

constexpr int gpus = 2, capability = 86;

const Compiled *compiled_kernels;
std::mutex lock;
bool started;
auto &contexts = *new Handles<CUcontext, std::unique_ptr<Context>>;  // never destroyed: other threads outlive exit
thread_local CUcontext current;
size_t left_behind;  // by contexts that are gone

template <class Call> CUresult on_device(CUdevice device, Call call) {
  std::lock_guard guard(lock);
  if (!started) return CUDA_ERROR_NOT_INITIALIZED;
  if (device < 0 || device >= gpus) return CUDA_ERROR_INVALID_DEVICE;
  call();
  return CUDA_SUCCESS;
}

// Like a real fault, that of eager work does not show in the call that queued it.
template <class Call> CUresult in_context(Call call) {
  std::lock_guard guard(lock);
  if (!started) return CUDA_ERROR_NOT_INITIALIZED;
  auto *found = contexts.get(current);
  if (!found) return current ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_ERROR_INVALID_CONTEXT;
  Context &c = **found;
  if (c.fault) return c.fault;
  CUresult result = call(c);
  if (!c.vram.close()) c.fail(CUDA_ERROR_ILLEGAL_ADDRESS, "a kernel wrote just outside of an allocation");
  return result;
}

// For calls that wait, and so report the faults of what they waited for.
template <class Call> CUresult waiting(Call call) {
  CUresult result = in_context(call);
  return result ? result : in_context([](Context &) { return CUDA_SUCCESS; });
}

CUresult unless(bool wrong, CUresult code) { return wrong ? code : CUDA_SUCCESS; }

char *bytes_at(CUdeviceptr address) { return reinterpret_cast<char *>(address); }

CUresult queue_copy(Context &c, CUstream stream, char *to, const char *from, size_t n) {
  return c.queue(stream, Kind::copy, [=, &c] {
    if (c.reaches(to, n) && c.reaches(from, n)) memcpy(to, from, n);
  });
}

// Pageable memory too is touched only in the copy's turn. Most drivers do it before they return, but none promises to.
CUresult queue_host_copy(Context &c, CUstream stream, char *to, const char *from, size_t n, bool to_device) {
  const char *device = to_device ? to : from, *host = to_device ? from : to;
  if (!c.vram.holds(device, n)) return CUDA_ERROR_INVALID_VALUE;
  if (c.pinned.holds(host, n)) return queue_copy(c, stream, to, from, n);
  if (c.pinned.overlaps(host, n) || c.vram.holds(host, 1)) return CUDA_ERROR_INVALID_VALUE;
  return c.queue(stream, Kind::copy, [=, &c] {
    if (c.reaches(device, n)) memcpy(to, from, n);
  });
}

// Pinning makes pages resident, and fails on those that cannot be written. Linux before 5.14 cannot be asked to.
bool populate(char *start, size_t n) {
  char *first = start - uintptr_t(start) % page_bytes;
  return madvise(first, 0, MADV_POPULATE_WRITE) || !madvise(first, start + n - first, MADV_POPULATE_WRITE);
}

CUresult describe(CUresult code, bool as_name, const char **text) {
#define ERROR(name, words) {CUDA_ERROR_##name, "CUDA_ERROR_" #name, words}
  static const struct {
    CUresult code;
    const char *name, *words;
  } errors[] = {
      ERROR(INVALID_VALUE, "invalid argument"),
      ERROR(OUT_OF_MEMORY, "out of memory"),
      ERROR(NOT_INITIALIZED, "the driver is not started"),
      ERROR(NO_DEVICE, "no device"),
      ERROR(INVALID_DEVICE, "no such device"),
      ERROR(INVALID_CONTEXT, "no context is current"),
      ERROR(CONTEXT_IS_DESTROYED, "the context is destroyed"),
      ERROR(INVALID_PTX, "the PTX does not compile"),
      ERROR(UNSUPPORTED_PTX_VERSION, "the PTX is too new"),
      ERROR(INVALID_HANDLE, "invalid handle"),
      ERROR(NOT_FOUND, "no such symbol"),
      ERROR(ILLEGAL_ADDRESS, "illegal memory access"),
      ERROR(MISALIGNED_ADDRESS, "misaligned address"),
      ERROR(LAUNCH_FAILED, "the launch failed"),
      ERROR(HOST_MEMORY_ALREADY_REGISTERED, "the memory is pinned already"),
      ERROR(HOST_MEMORY_NOT_REGISTERED, "the memory is not pinned"),
  };
  for (auto &error : errors) {
    if (error.code == code) return *text = as_name ? error.name : error.words, CUDA_SUCCESS;
  }
  return CUDA_ERROR_INVALID_VALUE;
}

}  // namespace

Compiled::Compiled(const char *name, size_t arg_bytes, void (*run)(const void *))
    : name(name), arg_bytes(arg_bytes), run(run), next(compiled_kernels) {
  compiled_kernels = this;
}

// Counts the contexts, all that they hold, and all that healthy contexts held when they were destroyed.
extern "C" __attribute__((visibility("default"))) size_t standin_held() {
  std::lock_guard guard(lock);
  size_t n = left_behind;
  for (auto &[handle, c] : contexts) n += 1 + c->held();
  return n;
}

// The driver and its devices.

CUresult cuInit(unsigned flags) {
  std::lock_guard guard(lock);
  if (flags) return CUDA_ERROR_INVALID_VALUE;
  const char *visible = getenv("CUDA_VISIBLE_DEVICES");
  if (visible && (!*visible || *visible == '-')) return CUDA_ERROR_NO_DEVICE;
  if (!started) processor.start();
  started = true;
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int *version) { return *version = driver_version_setting(), CUDA_SUCCESS; }
CUresult cuGetErrorName(CUresult code, const char **text) { return describe(code, true, text); }
CUresult cuGetErrorString(CUresult code, const char **text) { return describe(code, false, text); }

CUresult cuDeviceGetCount(int *count) { return on_device(0, [&] { *count = gpus; }); }
CUresult cuDeviceGet(CUdevice *device, int index) { return on_device(index, [&] { *device = index; }); }
CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device) { return on_device(device, [&] { *bytes = vram_setting(); }); }

CUresult cuDeviceGetName(char *name, int n, CUdevice device) {
  return on_device(device, [&] { snprintf(name, n, "Sluice test stand-in"); });
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device) {
  return on_device(device, [&] { memset(uuid, 0xa0 + device, sizeof *uuid); });
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
  switch (attribute) {
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return on_device(device, [&] { *value = 4; });
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return on_device(device, [&] { *value = capability / 10; });
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return on_device(device, [&] { *value = capability % 10; });
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return on_device(device, [&] { *value = setting("CUDA_STANDIN_INTEGRATED", 0); });
    default: return CUDA_ERROR_INVALID_VALUE;
  }
}

// Contexts. Each has all of the VRAM to itself, so that tests can run side by side.

CUresult cuCtxCreate(CUcontext *handle, unsigned, CUdevice device) {
  return on_device(device, [&] { current = *handle = contexts.add(std::make_unique<Context>()); });
}

CUresult cuCtxDestroy(CUcontext handle) {
  std::lock_guard guard(lock);
  auto *c = contexts.get(handle);
  if (!c) return CUDA_ERROR_INVALID_CONTEXT;
  if (!(*c)->fault) left_behind += (*c)->held();
  contexts.erase(handle);
  if (current == handle) current = nullptr;
  return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext handle) {
  std::lock_guard guard(lock);
  if (handle && !contexts.get(handle)) return CUDA_ERROR_INVALID_CONTEXT;
  current = handle;
  return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize() {
  return waiting([](Context &c) { return c.schedule.finish(), CUDA_SUCCESS; });
}

// Memory. Freeing does not wait for queued work, since a driver does not promise to.

CUresult cuMemGetInfo(size_t *unused, size_t *total) {
  return in_context([&](Context &c) { return *total = c.vram.total, *unused = *total - c.vram.used, CUDA_SUCCESS; });
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t n) {
  return in_context([&](Context &c) {
    if (n == 0) return CUDA_ERROR_INVALID_VALUE;
    *address = --c.allocations_left ? CUdeviceptr(c.vram.allocate(n)) : 0;
    return unless(!*address, CUDA_ERROR_OUT_OF_MEMORY);
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return in_context([&](Context &c) { return unless(!c.vram.free(bytes_at(address)), CUDA_ERROR_INVALID_VALUE); });
}

CUresult cuMemHostAlloc(void **start, size_t n, unsigned) {
  return in_context([&](Context &c) {
    *start = --c.allocations_left ? c.pinned.allocate(n) : nullptr;
    return unless(!*start, CUDA_ERROR_OUT_OF_MEMORY);
  });
}

CUresult cuMemFreeHost(void *start) {
  return in_context([&](Context &c) {
    return unless(!c.pinned.remove(static_cast<char *>(start), true), CUDA_ERROR_INVALID_VALUE);
  });
}

CUresult cuMemHostRegister(void *memory, size_t n, unsigned) {
  return in_context([&](Context &c) {
    char *start = static_cast<char *>(memory);
    if (n == 0 || !populate(start, n)) return CUDA_ERROR_INVALID_VALUE;
    if (c.pinned.overlaps(start, n)) return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    if (!--c.allocations_left) return CUDA_ERROR_OUT_OF_MEMORY;
    return c.pinned.add(start, n), CUDA_SUCCESS;
  });
}

CUresult cuMemHostUnregister(void *start) {
  return in_context([&](Context &c) {
    return unless(!c.pinned.remove(static_cast<char *>(start), false), CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED);
  });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void *from, size_t n, CUstream stream) {
  return in_context([&](Context &c) {
    return queue_host_copy(c, stream, bytes_at(to), static_cast<const char *>(from), n, true);
  });
}

CUresult cuMemcpyDtoHAsync(void *to, CUdeviceptr from, size_t n, CUstream stream) {
  return in_context([&](Context &c) { return queue_host_copy(c, stream, static_cast<char *>(to), bytes_at(from), n, false); });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t n, CUstream stream) {
  return in_context([&](Context &c) {
    bool overlap = to < from + n && from < to + n;  // of which a driver makes garbage
    if (overlap || !c.vram.holds(bytes_at(to), n) || !c.vram.holds(bytes_at(from), n)) return CUDA_ERROR_INVALID_VALUE;
    return queue_copy(c, stream, bytes_at(to), bytes_at(from), n);
  });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t n, CUstream stream) {
  return in_context([&](Context &c) {
    if (!c.vram.holds(bytes_at(to), n)) return CUDA_ERROR_INVALID_VALUE;
    return c.queue(stream, Kind::kernel, [=, &c] {
      if (c.reaches(bytes_at(to), n)) memset(bytes_at(to), value, n);
    });
  });
}

// Streams and events.

CUresult cuStreamCreate(CUstream *handle, unsigned) {
  return in_context([&](Context &c) { return *handle = c.streams.add(c.schedule.new_stream()), CUDA_SUCCESS; });
}

CUresult cuStreamDestroy(CUstream handle) {
  return in_context([&](Context &c) { return unless(!c.streams.erase(handle), CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuStreamSynchronize(CUstream handle) {
  return waiting([&](Context &c) {
    Stream **stream = c.streams.get(handle);
    if (stream) c.schedule.reach((*stream)->end());
    return unless(!stream, CUDA_ERROR_INVALID_HANDLE);
  });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent handle, unsigned) {
  return in_context([&](Context &c) {
    Point *event = c.events.get(handle);
    return event ? c.queue(stream, Kind::marker, [] {}, *event) : CUDA_ERROR_INVALID_HANDLE;
  });
}

CUresult cuEventCreate(CUevent *handle, unsigned) {
  return in_context([&](Context &c) { return *handle = c.events.add({}), CUDA_SUCCESS; });
}

CUresult cuEventDestroy(CUevent handle) {
  return in_context([&](Context &c) { return unless(!c.events.erase(handle), CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuEventRecord(CUevent handle, CUstream stream) {
  return in_context([&](Context &c) {
    Point *event = c.events.get(handle);
    if (!event || !c.streams.get(stream)) return CUDA_ERROR_INVALID_HANDLE;
    c.queue(stream, Kind::marker, [] {});
    *event = c.streams[stream]->end();
    return CUDA_SUCCESS;
  });
}

CUresult cuEventSynchronize(CUevent handle) {
  return waiting([&](Context &c) {
    Point *event = c.events.get(handle);
    if (event) c.schedule.reach(*event);
    return unless(!event, CUDA_ERROR_INVALID_HANDLE);
  });
}

// The stand-in has no clock, so a piece of work counts as a microsecond.
CUresult cuEventElapsedTime(float *ms, CUevent start, CUevent end) {
  return in_context([&](Context &c) {
    Point *from = c.events.get(start), *to = c.events.get(end);
    if (!from || !to || !from->stream || !to->stream) return CUDA_ERROR_INVALID_HANDLE;
    *ms = (to->done - from->done) / 1000.0f;
    return unless(!passed(*from) || !passed(*to), CUDA_ERROR_NOT_READY);
  });
}

// Modules and launches.

CUresult cuModuleLoadDataEx(CUmodule *handle, const void *text, unsigned n, CUjit_option *options, void **values) {
  char *log = nullptr;
  size_t log_bytes = 0;
  for (unsigned i = 0; i < n; i++) {
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER) log = static_cast<char *>(values[i]);
    if (options[i] == CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES) log_bytes = size_t(values[i]);
  }
  Ptx ptx(static_cast<const char *>(text));
  return in_context([&](Context &c) {
    if (!ptx.version || !ptx.target || ptx.target > capability) {
      snprintf(log, log_bytes, "the .version or the .target is missing, or the .target is above sm_%d", capability);
      return CUDA_ERROR_INVALID_PTX;
    }
    // CUDA 11.2 came with PTX 7.2, and 12.4 with 8.4.
    int driver = driver_version_setting();
    if (ptx.version > (driver / 1000 - 4) * 10 + driver % 1000 / 10) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    return *handle = c.modules.add(std::move(ptx)), CUDA_SUCCESS;
  });
}

CUresult cuModuleUnload(CUmodule handle) {
  return in_context([&](Context &c) { return unless(!c.modules.erase(handle), CUDA_ERROR_INVALID_HANDLE); });
}

CUresult cuModuleGetFunction(CUfunction *handle, CUmodule module, const char *name) {
  return in_context([&](Context &c) {
    Ptx *ptx = c.modules.get(module);
    if (!ptx) return CUDA_ERROR_INVALID_HANDLE;
    auto entry = ptx->entries.find(name);
    if (entry == ptx->entries.end()) return CUDA_ERROR_NOT_FOUND;
    const Compiled *compiled = compiled_kernels;
    while (compiled && strcmp(compiled->name, name)) compiled = compiled->next;
    if (!compiled || compiled->arg_bytes != entry->second.arg_bytes) {
      fprintf(stderr, "stand-in: kernel %s is not the same in the PTX and the source: run go generate\n", name);
      return CUDA_ERROR_INVALID_PTX;
    }
    return *handle = c.functions.add({module, entry->second, compiled}), CUDA_SUCCESS;
  });
}

CUresult cuLaunchKernel(CUfunction handle, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                        unsigned shared_bytes, CUstream stream, void **arguments, void **extra) {
  return in_context([&](Context &c) {
    Function *f = c.functions.get(handle);
    if (!f || !c.modules.get(f->module)) return CUDA_ERROR_INVALID_HANDLE;
    auto within = [](uint64_t n, uint64_t most) { return n >= 1 && n <= most; };
    bool fits = within(gx, INT32_MAX) && within(gy, 65535) && within(gz, 65535) && within(bx, 1024) && within(by, 1024) &&
                within(bz, 64) && within(bx * by * bz, std::min(max_threads, f->entry.max_threads));
    if (!fits || shared_bytes || !arguments || extra) return CUDA_ERROR_INVALID_VALUE;
    auto *args = static_cast<const char *>(arguments[0]);
    Launch launch{f->compiled, {gx, gy, gz}, {bx, by, bz}, {args, args + f->entry.arg_bytes},
                  f->entry.uses_shared, c.schedule.random(2) == 1};
    return c.queue(stream, Kind::kernel, [&c, launch = std::move(launch), fails = !--c.launches_left] {
      c.fault = fails ? CUDA_ERROR_LAUNCH_FAILED : processor.run(launch, c.vram);
    });
  });
}
