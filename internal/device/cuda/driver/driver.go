//go:build cuda

package driver

// This file has the calls that gorgonia.org/cu lacks, or makes unsafely.

/*
#cgo CFLAGS: -I/usr/local/cuda/include -I/opt/cuda/include
#cgo LDFLAGS: -Wl,--as-needed -ldl
#cgo noescape launch_kernel
#cgo nocallback launch_kernel
#include <cuda.h>
const char *load_driver(CUresult *started);

static CUresult launch_kernel(CUfunction f, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
		CUstream stream, void *args) {
	return cuLaunchKernel(f, gx, gy, gz, bx, by, bz, 0, stream, &args, NULL);
}
*/
import "C"

import (
	"fmt"
	"runtime"
	"sync"
	"time"
	"unsafe"

	"gorgonia.org/cu"
)

// A result is a CUresult.
type result int

const (
	outOfMemory    result = C.CUDA_ERROR_OUT_OF_MEMORY
	noDevice       result = C.CUDA_ERROR_NO_DEVICE
	unsupportedPTX result = C.CUDA_ERROR_UNSUPPORTED_PTX_VERSION
)

func (r result) Error() string {
	var name, text *C.char
	if C.cuGetErrorName(C.CUresult(r), &name) != 0 || C.cuGetErrorString(C.CUresult(r), &text) != 0 {
		return fmt.Sprintf("CUDA error %d", int(r))
	}
	return fmt.Sprintf("%s (%s)", C.GoString(text), C.GoString(name))
}

func errorOf(code C.CUresult) error {
	if code == C.CUDA_SUCCESS {
		return nil
	}
	return result(code)
}

// loadDriver loads and starts the driver, which a process does once.
var loadDriver = sync.OnceValue(func() error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var started C.CUresult
	if reason := C.load_driver(&started); reason != nil {
		return fmt.Errorf("%w: install it, or in a container pass --gpus all (%s)", ErrNoDriver, C.GoString(reason))
	}
	if result(started) == noDevice {
		return ErrNoGPU
	}
	return named("starting the NVIDIA driver: cuInit", errorOf(started))
})

func hostAlloc(bytes int) ([]byte, error) {
	var start unsafe.Pointer
	if err := errorOf(C.cuMemHostAlloc(&start, C.size_t(bytes), 0)); err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(start), bytes), nil
}

func hostRegister(memory []byte) error {
	return errorOf(C.cuMemHostRegister(pointerTo(memory), C.size_t(len(memory)), 0))
}

func hostUnregister(start unsafe.Pointer) error { return errorOf(C.cuMemHostUnregister(start)) }

// launchKernel replaces cu's Launch, which assigns pointers in memory fresh from malloc. The collector looks at what
// such an assignment overwrites, and ends the process if that is a stale address in Go's heap.
func launchKernel(kernel cu.Function, shape Shape, stream cu.Stream, args []byte) error {
	grid, block := shape.Grid, shape.Block
	// Each of cu's types is a struct of the driver's handle alone.
	return errorOf(C.launch_kernel(*(*C.CUfunction)(unsafe.Pointer(&kernel)),
		C.uint(grid.X), C.uint(max(grid.Y, 1)), C.uint(max(grid.Z, 1)),
		C.uint(block.X), C.uint(max(block.Y, 1)), C.uint(max(block.Z, 1)),
		*(*C.CUstream)(unsafe.Pointer(&stream)), pointerTo(args)))
}

func timeBetween(start, end cu.Event) (time.Duration, error) {
	var ms C.float
	err := errorOf(C.cuEventElapsedTime(&ms, *(*C.CUevent)(unsafe.Pointer(&start)), *(*C.CUevent)(unsafe.Pointer(&end))))
	return time.Duration(float64(ms) * float64(time.Millisecond)), err
}

func pointerTo(memory []byte) unsafe.Pointer { return unsafe.Pointer(unsafe.SliceData(memory)) }
