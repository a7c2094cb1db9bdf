//go:build cuda

// gorgonia.org/cu links libcuda, so the program would not start without a driver. It also calls cuInit when it is
// imported, and exits if that fails. This file therefore defines every driver function that cu names. The linker
// takes these, and drops libcuda as not needed. They pass on to the driver, which load_driver opens when a GPU is
// asked for.

#include <cuda.h>
#include <dlfcn.h>
#include <stddef.h>

// Name, parameters, arguments. cuda.h turns some names into those of later versions, such as cuMemAlloc_v2.
#define DRIVER_FUNCTIONS(F) \
  F(cuDriverGetVersion, (int *version), (version)) \
  F(cuGetErrorName, (CUresult code, const char **text), (code, text)) \
  F(cuGetErrorString, (CUresult code, const char **text), (code, text)) \
  F(cuDeviceGetCount, (int *count), (count)) \
  F(cuDeviceGet, (CUdevice *d, int index), (d, index)) \
  F(cuDeviceGetName, (char *name, int n, CUdevice d), (name, n, d)) \
  F(cuDeviceGetUuid, (CUuuid *uuid, CUdevice d), (uuid, d)) \
  F(cuDeviceTotalMem, (size_t *n, CUdevice d), (n, d)) \
  F(cuDeviceGetAttribute, (int *value, CUdevice_attribute a, CUdevice d), (value, a, d)) \
  F(cuCtxCreate, (CUcontext *c, unsigned flags, CUdevice d), (c, flags, d)) \
  F(cuCtxDestroy, (CUcontext c), (c)) \
  F(cuCtxSetCurrent, (CUcontext c), (c)) \
  F(cuCtxSynchronize, (void), ()) \
  F(cuMemGetInfo, (size_t *unused, size_t *total), (unused, total)) \
  F(cuMemAlloc, (CUdeviceptr *p, size_t n), (p, n)) \
  F(cuMemFree, (CUdeviceptr p), (p)) \
  F(cuMemHostAlloc, (void **p, size_t n, unsigned flags), (p, n, flags)) \
  F(cuMemFreeHost, (void *p), (p)) \
  F(cuMemHostRegister, (void *p, size_t n, unsigned flags), (p, n, flags)) \
  F(cuMemHostUnregister, (void *p), (p)) \
  F(cuMemcpyHtoDAsync, (CUdeviceptr to, const void *from, size_t n, CUstream s), (to, from, n, s)) \
  F(cuMemcpyDtoHAsync, (void *to, CUdeviceptr from, size_t n, CUstream s), (to, from, n, s)) \
  F(cuMemcpyDtoDAsync, (CUdeviceptr to, CUdeviceptr from, size_t n, CUstream s), (to, from, n, s)) \
  F(cuMemsetD8Async, (CUdeviceptr to, unsigned char value, size_t n, CUstream s), (to, value, n, s)) \
  F(cuStreamCreate, (CUstream *s, unsigned flags), (s, flags)) \
  F(cuStreamDestroy, (CUstream s), (s)) \
  F(cuStreamWaitEvent, (CUstream s, CUevent e, unsigned flags), (s, e, flags)) \
  F(cuStreamSynchronize, (CUstream s), (s)) \
  F(cuEventCreate, (CUevent *e, unsigned flags), (e, flags)) \
  F(cuEventDestroy, (CUevent e), (e)) \
  F(cuEventRecord, (CUevent e, CUstream s), (e, s)) \
  F(cuEventSynchronize, (CUevent e), (e)) \
  F(cuEventElapsedTime, (float *ms, CUevent start, CUevent end), (ms, start, end)) \
  F(cuModuleLoadDataEx, (CUmodule *m, const void *ptx, unsigned n, CUjit_option *options, void **values), \
    (m, ptx, n, options, values)) \
  F(cuModuleUnload, (CUmodule m), (m)) \
  F(cuModuleGetFunction, (CUfunction *f, CUmodule m, const char *name), (f, m, name)) \
  F(cuLaunchKernel, \
    (CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz, unsigned shared, \
     CUstream s, void **arguments, void **extra), \
    (f, gx, gy, gz, bx, by, bz, shared, s, arguments, extra))

// Hidden, so that the driver's calls to its own functions do not come here.
#define HIDDEN __attribute__((visibility("hidden")))
#define QUOTED(name) #name

// Written once, by load_driver.
static struct {
#define FIELD(name, parameters, arguments) CUresult(*name) parameters;
  DRIVER_FUNCTIONS(FIELD)
} driver;

#define PASS_ON(name, parameters, arguments) \
  HIDDEN CUresult name parameters { return driver.name ? driver.name arguments : CUDA_ERROR_NOT_INITIALIZED; }
DRIVER_FUNCTIONS(PASS_ON)

// Only cu's import calls this one.
HIDDEN CUresult cuInit(unsigned flags) { return CUDA_SUCCESS; }

static CUresult unsupported(void) { return CUDA_ERROR_NOT_SUPPORTED; }
#define UNUSED(name) HIDDEN CUresult unused_##name(void) __asm__(QUOTED(name)) __attribute__((alias("unsupported")));
#include "unused.h"

// load_driver opens the driver, and puts the result of its cuInit into started. If the driver or one of its
// functions is missing, it returns the loader's reason, which lasts until the thread's next call of the loader.
const char *load_driver(CUresult *started) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW);
  if (!library) return dlerror();
#define FIND(name, parameters, arguments) \
  if (!(driver.name = dlsym(library, QUOTED(name)))) return dlerror();
  DRIVER_FUNCTIONS(FIND)
  CUresult (*init)(unsigned) = dlsym(library, "cuInit");
  if (!init) return dlerror();
  *started = init(0);
  return NULL;
}
