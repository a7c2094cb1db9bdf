//go:build cuda

package driver_test

// These tests make mistakes on purpose, to show that the stand-in lets none pass.

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"gorgonia.org/cu"

	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
)

// The waits that pipeline needs.
const (
	stagingSent = "the host waits before it refills the staging buffer"
	slotFree    = "a copy waits for the kernel that reads its slot"
	slotFilled  = "a kernel waits for the copy into its slot"
	resultMade  = "a copy back waits for its kernel"
	resultTaken = "a kernel waits until the last result is copied back"
	resultHome  = "the host waits before it reads the results"
)

// pipeline doubles numbers through one staging buffer and one slot, as a cache of experts would. It leaves out the
// wait that is named, and reports whether the results are right.
func pipeline(t *testing.T, without string) bool {
	const rounds = 12
	r := newRig(t)
	returner := must(r.NewStream())
	staging, results := must(r.AllocPinned(4*rounds)), must(r.AllocPinned(4*rounds))
	slot, out := must(r.Alloc(4)), must(r.Alloc(4))
	filled, computed, returned := must(r.NewEvent()), must(r.NewEvent()), must(r.NewEvent())
	wait := func(name string, s *driver.Stream, e *driver.Event) {
		if name != without {
			s.Wait(e)
		}
	}
	for i := range rounds {
		// The staging buffer is used twice over, so that the host can run ahead.
		if i == rounds/2 && without != stagingSent {
			check(t, filled.Sync())
		}
		place := staging[4*(i%(rounds/2)):][:4]
		ints(place)[0] = int32(i)
		wait(slotFree, r.copier, computed)
		r.copier.ToDevice(slot, place)
		r.copier.Record(filled)

		wait(slotFilled, r.compute, filled)
		wait(resultTaken, r.compute, returned)
		r.double(out, slot)
		r.compute.Record(computed)

		wait(resultMade, returner, computed)
		returner.ToHost(results[4*i:][:4], out)
		returner.Record(returned)
	}
	if without != resultHome {
		check(t, returner.Sync())
	}
	return slices.Equal(ints(results), sequence(rounds, func(i int32) int32 { return 2 * i }))
}

func TestAPipelineWithAllItsWaitsIsRight(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		if !pipeline(t, "") {
			t.Error("wrong results")
		}
	})
}

func TestEveryMissingWaitShows(t *testing.T) {
	for without, order := range map[string]cudatest.Order{
		stagingSent: cudatest.Late, slotFilled: cudatest.Late, resultMade: cudatest.Late, resultHome: cudatest.Late,
		slotFree: cudatest.CopiesFirst, resultTaken: cudatest.KernelsFirst,
	} {
		t.Run(without, func(t *testing.T) {
			cudatest.Set(t, cudatest.Settings{Order: order})
			if pipeline(t, without) {
				t.Errorf("the order %s does not find it", order)
			}
			found := 0
			for seed := 1; seed <= 10; seed++ {
				cudatest.Set(t, cudatest.Settings{Order: cudatest.Random, Seed: seed})
				right := pipeline(t, without)
				if !right {
					found++
				}
				if pipeline(t, without) != right || !pipeline(t, "") {
					t.Errorf("seed %d does not repeat itself, or breaks a sound pipeline", seed)
				}
			}
			if found < 5 {
				t.Errorf("only %d of 10 seeds find it", found)
			}
		})
	}
}

func TestCopiesTouchTheHostOnlyInTheirTurn(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{Order: cudatest.Late})
	r := newRig(t)
	for kind, host := range map[string][]byte{"pageable": make([]byte, 2), "pinned": must(r.AllocPinned(2))} {
		m := must(r.Alloc(1))
		host[0], host[1] = 1, 0
		r.compute.ToDevice(m, host[:1])
		r.compute.ToHost(host[1:], m)
		host[0] = 2
		early := host[1]
		check(t, r.compute.Sync())
		if early != 0 || host[1] != 2 {
			t.Errorf("%s memory has %d before the wait, and %d after", kind, early, host[1])
		}
	}
}

func TestFreshMemoryIsGarbage(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	r := newRig(t)
	out := r.upload(0)
	r.launch("probe_shared", 1, 4, probe{out: out.Address()})
	r.launch("probe_shared", 1, 1, probe{out: out.Address(), n: 3})
	const nan = 0x7ff77ff7
	got := []int32{must(r.download(must(r.Alloc(4))))[0], ints(must(r.AllocPinned(4)))[0], must(r.download(out))[0]}
	if !slices.Equal(got, []int32{nan, nan, nan}) {
		t.Errorf("device, pinned and shared memory start as %x", got)
	}
}

func TestTheHostCannotReadDeviceMemory(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	r := newRig(t)
	m := r.upload(1)
	r.double(m, m)
	check(t, r.compute.Sync())
	var pipe [2]int
	check(t, unix.Pipe(pipe[:]))
	defer unix.Close(pipe[0])
	defer unix.Close(pipe[1])
	if _, _, errno := unix.Syscall(unix.SYS_WRITE, uintptr(pipe[1]), uintptr(m.Address()), 4); errno != unix.EFAULT {
		t.Errorf("reading it gives %v", errno)
	}
}

func TestAMissingBarrierShows(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	r := newRig(t)
	in, out := r.upload(make([]int32, 128)...), must(r.Alloc(4))
	r.launch("probe_sum", 1, 128, probe{out: out.Address(), in: in.Address(), mistake: 1})
	if got := must(r.download(out)); got[0] == 0 {
		t.Error("the sum is right")
	}
}

func TestAKernelsFaultSticks(t *testing.T) {
	const illegal, misaligned, failed = "ILLEGAL_ADDRESS", "MISALIGNED_ADDRESS", "LAUNCH_FAILED"
	const bytes = 264
	for _, c := range []struct {
		name, kernel string
		threads      int
		probe        func(m, freed uint64) probe
		want         string
	}{
		{"null", "probe_double", 1, func(m, _ uint64) probe { return probe{out: m, n: 1} }, illegal},
		{"freed", "probe_double", 1, func(m, freed uint64) probe { return probe{out: m, in: freed, n: 1} }, illegal},
		{"read far past the end", "probe_double", 1, func(m, _ uint64) probe { return probe{out: m, in: m + 512, n: 1} },
			illegal},
		{"write just past the end", "probe_double", 1, func(m, _ uint64) probe { return probe{out: m + bytes, in: m, n: 1} },
			illegal},
		{"write before the start", "probe_double", 1, func(m, _ uint64) probe { return probe{out: m - 4, in: m, n: 1} }, illegal},
		{"past a shared array", "probe_shared", 1, func(m, _ uint64) probe { return probe{out: m, n: 4} }, illegal},
		{"misaligned number", "probe_double", 1, func(m, _ uint64) probe { return probe{out: m, in: m + 2, n: 1} }, misaligned},
		{"misaligned vector", "probe_vector", 1, func(m, _ uint64) probe { return probe{out: m, in: m + 8} }, misaligned},
		{"two barriers", "probe_diverge", 32, func(m, _ uint64) probe { return probe{out: m} }, failed},
		{"half a shuffle", "probe_diverge", 32, func(m, _ uint64) probe { return probe{out: m, mistake: 1} }, failed},
	} {
		t.Run(c.name, func(t *testing.T) {
			cudatest.Set(t, cudatest.Settings{})
			cudatest.CheckLeaks(t)
			r := newRig(t)
			m, freed := must(r.Alloc(bytes)), must(r.Alloc(4))
			check(t, r.Free(freed))
			r.launch(c.kernel, 1, c.threads, c.probe(m.Address(), freed.Address()))
			wantError(t, r.compute.Sync(), "cuStreamSynchronize", c.want)
			_, err := r.Alloc(4)
			wantError(t, err, "cuMemAlloc", c.want)
		})
	}
}

func TestGoStillGetsItsOwnFaults(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	defer func() {
		if _, ok := recover().(runtime.Error); !ok {
			t.Error("a nil pointer did not panic")
		}
	}()
	var nothing *rig
	fmt.Println(nothing.module)
}

func TestCallsThatADriverRefuses(t *testing.T) {
	for name, call := range map[string]func(r rig, m driver.Memory){
		"more threads than the launch bounds": func(r rig, _ driver.Memory) { r.launch("probe_double", 1, 288, probe{}) },
		"a grid too high": func(r rig, _ driver.Memory) {
			shape := driver.Shape{Grid: driver.Dim{X: 1, Y: 65536}, Block: driver.Dim{X: 1}}
			r.compute.Launch(must(r.module.Kernel("probe_double")), shape, driver.BytesOf(&probe{}))
		},
		"a copy onto itself":      func(r rig, m driver.Memory) { r.compute.Copy(m.Slice(4, 16), m.Slice(0, 8)) },
		"a copy to freed memory":  func(r rig, m driver.Memory) { _ = r.Free(m); r.compute.ToDevice(m, []byte{1}) },
		"another context's event": func(r rig, _ driver.Memory) { r.compute.Record(must(cudatest.Open(t).NewEvent())) },
		"a copy from memory that is half pinned": func(r rig, m driver.Memory) {
			host := make([]byte, 16)
			check(t, r.Pin(host[:8]))
			r.compute.ToDevice(m, host)
		},
	} {
		t.Run(name, func(t *testing.T) {
			cudatest.Set(t, cudatest.Settings{})
			r := newRig(t)
			call(r, must(r.Alloc(16)))
			wantError(t, r.Err(), "CUDA_ERROR_INVALID_")
		})
	}
}

func TestAContextMustBeCurrentOnTheThread(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	cudatest.Open(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	check(t, cu.SetCurrentContext(cu.CUContext{}))
	if _, err := cu.MemAlloc(4); !errors.Is(err, cu.InvalidContext) {
		t.Errorf("got %v", err)
	}
}

func TestFailuresCanBeInjected(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{VRAMBytes: 5 << 20, FailAlloc: 2, FailLaunch: 2})
	cudatest.CheckLeaks(t)
	r := newRig(t)
	m := must(r.Alloc(1<<20+1)).Slice(0, 4)
	if free := must(r.FreeBytes()); free != 3<<20 || r.Info().TotalBytes != 5<<20 {
		t.Errorf("%d of %d bytes are free", free, r.Info().TotalBytes)
	}
	if _, err := r.AllocPinned(4); !errors.Is(err, driver.ErrOutOfMemory) {
		t.Errorf("the second allocation: %v", err)
	}
	must(r.AllocPinned(4))
	r.double(m, m)
	check(t, r.compute.Sync())
	r.double(m, m)
	wantError(t, r.compute.Sync(), "LAUNCH_FAILED")

	cudatest.Set(t, cudatest.Settings{DriverVersion: 10020})
	_, err := cudatest.Open(t).LoadModule(probesPTX)
	wantError(t, err, "made for CUDA 10.2, is too old for the kernels' PTX 7.0")
}

// recorder keeps what a test would report.
type recorder struct {
	testing.TB
	cleanup func()
	report  string
}

func (r *recorder) Cleanup(f func())                  { r.cleanup = f }
func (r *recorder) Errorf(format string, args ...any) { r.report = fmt.Sprintf(format, args...) }

func TestLeaksAreReported(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	leaky := &recorder{TB: t}
	cudatest.CheckLeaks(leaky)
	must(cudatest.Open(t).Alloc(4))
	leaky.cleanup()
	if want := "2 things on the GPU were never freed"; leaky.report != want {
		t.Errorf("got %q, want %q", leaky.report, want)
	}
}
