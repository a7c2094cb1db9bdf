//go:build cuda

// Package cudatest helps tests that need a GPU, be it a real one or the stand-in that .ci/cuda provides.
//
// The stand-in reads its settings from the environment when a context is opened. So they reach child processes too,
// and a test that changes them cannot be parallel.
package cudatest

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

static void dirty_malloc(uintptr_t word) {
	enum { count = 64, words = 3 };
	volatile uintptr_t *pieces[count];
	for (int i = 0; i < count; i++) {
		pieces[i] = malloc(words * sizeof word);
		for (int j = 0; j < words; j++) pieces[i][j] = word;
	}
	for (int i = 0; i < count; i++) free((void *)pieces[i]);
}

static size_t standin_held(void) {
	size_t (*held)(void) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "standin_held");
	return held ? held() : 0;
}
*/
import "C"

import (
	"strconv"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/device/cuda/driver"
)

// Open opens the first GPU until the test ends. Without one the test fails.
func Open(t testing.TB) *driver.Context {
	t.Helper()
	c, err := driver.Open("")
	if err != nil {
		t.Fatalf("%v\nWithout a GPU, run the tests under .ci/cuda.", err)
	}
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Error(err)
		}
	})
	return c
}

var firstGPU = sync.OnceValues(func() (driver.Info, error) {
	c, err := driver.Open("")
	if err != nil {
		return driver.Info{}, err
	}
	return c.Info(), c.Close()
})

// StandIn reports whether the GPU is the stand-in. Without any the test fails.
func StandIn(t testing.TB) bool {
	t.Helper()
	info, err := firstGPU()
	if err != nil {
		t.Fatalf("%v\nWithout a GPU, run the tests under .ci/cuda.", err)
	}
	return info.Name == driver.StandInName
}

// Order says when the stand-in runs queued work.
type Order string

// The orders. Work that is not named as early runs only once the host waits for it.
const (
	Late         Order = "late"          // finds a missing wait, and pinned memory that the host reuses or reads too soon
	CopiesFirst  Order = "copies-first"  // finds a copy over what a kernel still needs
	KernelsFirst Order = "kernels-first" // finds a kernel that writes over what a copy still needs
	Random       Order = "random"        // each stream changes between early and late, as the seed says
)

// Settings are the stand-in's. A zero leaves its default.
type Settings struct {
	Order         Order // Random
	Seed          int   // 1
	VRAMBytes     int   // 1 GiB for each context. An allocation takes a multiple of 512 bytes, or above 1 MiB of 2 MiB.
	FailAlloc     int   // the nth Alloc, AllocPinned or Pin of each context is out of memory, counting from 1
	FailLaunch    int   // the nth launch of each context faults when it runs
	DriverVersion int   // as in driver.Info
	IsIntegrated  bool  // as in driver.Info
}

// Set changes the stand-in for the contexts that the test opens from now on. On a real GPU it skips the test, which
// makes it the first call of any test that crashes a kernel: a real driver would fail the rest of the process.
func Set(t testing.TB, s Settings) {
	t.Helper()
	if !StandIn(t) {
		t.Skip("this test controls the stand-in, and the GPU is real")
	}
	if s.Order != "" {
		t.Setenv("CUDA_STANDIN_ORDER", string(s.Order))
	}
	if s.IsIntegrated {
		t.Setenv("CUDA_STANDIN_INTEGRATED", "1")
	}
	for name, value := range map[string]int{
		"SEED": s.Seed, "VRAM_BYTES": s.VRAMBytes, "FAIL_ALLOC": s.FailAlloc, "FAIL_LAUNCH": s.FailLaunch,
		"DRIVER_VERSION": s.DriverVersion,
	} {
		if value != 0 {
			t.Setenv("CUDA_STANDIN_"+name, strconv.Itoa(value))
		}
	}
}

// EachOrder runs a test, which must open its own context, in each of the stand-in's orders. On a real GPU it runs it once.
func EachOrder(t *testing.T, test func(t *testing.T)) {
	t.Helper()
	if !StandIn(t) {
		test(t)
		return
	}
	for _, order := range []Order{Late, CopiesFirst, KernelsFirst, Random} {
		t.Run(string(order), func(t *testing.T) {
			Set(t, Settings{Order: order})
			test(t)
		})
	}
}

// CheckLeaks fails the test if it ends with more contexts, memory, streams, events or modules in the stand-in than
// there are now. Call it first, and not in a parallel test. A real driver keeps no such count.
func CheckLeaks(t testing.TB) {
	t.Helper()
	if !StandIn(t) {
		return
	}
	before := C.standin_held()
	t.Cleanup(func() {
		if after := C.standin_held(); after > before {
			t.Errorf("%d things on the GPU were never freed", after-before)
		}
	})
}

// DirtyMalloc leaves a word in the smallest pieces that malloc gives this thread next, as a driver does with addresses.
func DirtyMalloc(word uintptr) { C.dirty_malloc(C.uintptr_t(word)) }
