//go:build cuda

package driver_test

import (
	_ "embed"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"unsafe"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
)

//go:generate sh -c "nvcc -ptx -arch=compute_61 -Wno-deprecated-gpu-targets -o testdata/probes.ptx testdata/probes.cu && sed -i -e '/^\\/\\//d' -e 's/^.version .*/.version 7.0/' testdata/probes.ptx"
//go:embed testdata/probes.ptx
var probesPTX string

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, wanted ...string) {
	t.Helper()
	for _, text := range wanted {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got the error %v, want one with %q", err, text)
		}
	}
}

func ints(memory []byte) []int32 {
	return unsafe.Slice((*int32)(unsafe.Pointer(&memory[0])), len(memory)/4)
}

// rig is a GPU with the probes and two streams.
type rig struct {
	*driver.Context
	module          *driver.Module
	compute, copier *driver.Stream
}

func newRig(t *testing.T) rig {
	c := cudatest.Open(t)
	return rig{c, must(c.LoadModule(probesPTX)), must(c.NewStream()), must(c.NewStream())}
}

// probe is Probe of testdata/probes.cu.
type probe struct {
	out, in    uint64
	n, mistake int32
}

func (r rig) launch(name string, blocks, threads int, p probe) {
	shape := driver.Shape{Grid: driver.Dim{X: blocks}, Block: driver.Dim{X: threads}}
	r.compute.Launch(must(r.module.Kernel(name)), shape, driver.BytesOf(&p))
}

func (r rig) double(out, in driver.Memory) {
	n := in.Len() / 4
	r.launch("probe_double", (n+63)/64, 64, probe{out: out.Address(), in: in.Address(), n: int32(n)})
}

func (r rig) upload(values ...int32) driver.Memory {
	m, host := must(r.Alloc(4*len(values))), make([]byte, 4*len(values))
	copy(ints(host), values)
	r.compute.ToDevice(m, host)
	defer runtime.KeepAlive(host)
	return must(m, r.compute.Sync())
}

func (r rig) download(m driver.Memory) ([]int32, error) {
	host := make([]byte, m.Len())
	r.compute.ToHost(host, m)
	return ints(host), r.compute.Sync()
}

func sequence(n int, value func(i int32) int32) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = value(int32(i))
	}
	return values
}

// The bundle's script reads this test's log.
func TestThereIsAGPU(t *testing.T) {
	r := newRig(t)
	if free := must(r.FreeBytes()); free <= 0 || free > r.Info().TotalBytes {
		t.Errorf("%d bytes are free", free)
	}
	t.Logf("GPU: %+v", r.Info())
}

func TestCopiesFillsAndLaunchesKeepTheirOrder(t *testing.T) {
	cudatest.CheckLeaks(t)
	cudatest.EachOrder(t, func(t *testing.T) {
		r := newRig(t)
		in, out := r.upload(1, 2, 3), must(r.Alloc(8*4))
		r.compute.Fill(out, 0xff)
		r.double(out.Slice(4, 16), in)
		r.compute.Copy(out.Slice(20, 32), out.Slice(8, 16))
		r.compute.Fill(out.Slice(0, 0), 0)
		r.launch("probe_double", 0, 64, probe{n: 1})
		if got, want := must(r.download(out)), []int32{-1, 2, 4, 6, -1, 4, 6, -1}; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestThreadsOfABlockWorkTogether(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		r := newRig(t)
		in, out := r.upload(sequence(3*128, func(i int32) int32 { return i })...), must(r.Alloc(3*4))
		r.launch("probe_sum", 3, 128, probe{out: out.Address(), in: in.Address()})
		want := sequence(3, func(block int32) int32 { return 128*128*block + 127*128/2 })
		if got := must(r.download(out)); !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
	})
}

func TestAnyGoroutineMayCall(t *testing.T) {
	r := newRig(t)
	var group errgroup.Group
	for id := range int32(8) {
		group.Go(func() error {
			for round := range int32(10) {
				m := r.upload(id, round)
				r.double(m, m)
				if got, err := r.download(m); err != nil || got[0] != 2*id || got[1] != 2*round {
					return errors.Join(err, fmt.Errorf("twice %d and %d is not %v", id, round, got))
				}
				if err := r.Free(m); err != nil {
					return err
				}
			}
			return nil
		})
	}
	check(t, group.Wait())
	if held := r.HeldBytes(); held != 0 {
		t.Errorf("%d bytes are still held", held)
	}
}

// The collector ends the process if it meets the address of Go memory that it has freed.
func TestLaunchesKeepTheDriversStaleAddressesFromTheCollector(t *testing.T) {
	r := newRig(t)
	size := 64 << 20 // a variable, so that the slice is on the heap
	freed := uintptr(unsafe.Pointer(&make([]byte, size)[size/2]))
	var isOver atomic.Bool
	go func() {
		for range 20 {
			runtime.GC()
		}
		isOver.Store(true)
	}()
	for !isOver.Load() {
		cudatest.DirtyMalloc(freed)
		r.launch("probe_double", 1, 1, probe{})
		check(t, r.compute.Sync())
	}
}

func TestExistingMemoryCanBePinned(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		r := newRig(t)
		host := must(unix.Mmap(-1, 0, 1<<16, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
		check(t, r.Pin(host))
		wantError(t, r.Pin(host), "cuMemHostRegister", "ALREADY_REGISTERED")
		m := must(r.Alloc(4))
		ints(host)[1] = 21
		r.compute.ToDevice(m, host[4:8])
		r.double(m, m)
		r.compute.ToHost(host[8:12], m)
		check(t, r.Unpin(host)) // which waits
		if got := ints(host)[2]; got != 42 {
			t.Errorf("got %d, want 42", got)
		}
		check(t, unix.Munmap(host))
	})
}

func TestRunningOutOfVRAMLeavesTheContextUsable(t *testing.T) {
	r := newRig(t)
	_, err := r.Alloc(2 * int(r.Info().TotalBytes))
	wantError(t, err, "cuMemAlloc", "out of memory", fmt.Sprint(2*r.Info().TotalBytes), " free")
	if !errors.Is(err, driver.ErrOutOfMemory) {
		t.Errorf("%v is not ErrOutOfMemory", err)
	}
	if got := must(r.download(r.upload(7))); got[0] != 7 {
		t.Errorf("got %v", got)
	}
}

func TestWrongCallsAreNamedAndStick(t *testing.T) {
	for want, call := range map[string]func(r rig, m driver.Memory){
		"cuMemcpyHtoDAsync: 5 bytes do not fit in 4": func(r rig, m driver.Memory) { r.copier.ToDevice(m, make([]byte, 5)) },
		"cuMemcpyDtoHAsync: 5 bytes do not fit in 4": func(r rig, m driver.Memory) { r.copier.ToHost(make([]byte, 5), m) },
		"cuMemcpyDtoDAsync: 4 bytes do not fit in 1": func(r rig, m driver.Memory) { r.copier.Copy(m.Slice(0, 1), m) },
		"cuLaunchKernel: invalid argument":           func(r rig, _ driver.Memory) { r.launch("probe_sum", 1, 2048, probe{}) },
		"the size -1 is out of range":                func(r rig, _ driver.Memory) { r.launch("probe_sum", -1, 32, probe{}) },
		"20 bytes of arguments for a struct of 24": func(r rig, _ driver.Memory) {
			r.compute.Launch(must(r.module.Kernel("probe_sum")), driver.Shape{}, make([]byte, 20))
		},
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t)
			call(r, must(r.Alloc(4)))
			wantError(t, r.Err(), want)
			wantError(t, r.compute.Sync(), want)
			wantError(t, must(r.NewEvent()).Sync(), want)
		})
	}
}

func TestWrongModulesAndKernelsAreNamed(t *testing.T) {
	r := newRig(t)
	_, err := r.module.Kernel("absent")
	wantError(t, err, "kernel absent", "NOT_FOUND")
	_, err = r.LoadModule(strings.Replace(probesPTX, "sm_61", "sm_990", 1))
	wantError(t, err, "cuModuleLoadDataEx", r.Info().Name, "compute capability")
	_, err = r.LoadModule(strings.Replace(probesPTX, ".version 7.0", ".version 99.0", 1))
	wantError(t, err, "too old for the kernels' PTX 99.0")
}

func TestCloseFreesAllAndEndsAll(t *testing.T) {
	cudatest.CheckLeaks(t)
	r := newRig(t)
	m, freed := r.upload(1), r.upload(2, 3)
	must(r.NewEvent())
	r.copier.ToHost(must(r.AllocPinned(4)), m)
	wantError(t, r.Free(freed.Slice(0, 4)), "not whole")
	check(t, r.Free(freed))
	wantError(t, r.Free(freed), "freed already")
	check(t, r.Close())

	check(t, errors.Join(r.Close(), r.Free(m)))
	_, err := r.Alloc(1)
	if !errors.Is(err, driver.ErrClosed) || !errors.Is(r.compute.Sync(), driver.ErrClosed) || r.HeldBytes() != 0 {
		t.Errorf("after Close: %v, %v, and %d bytes held", err, r.Err(), r.HeldBytes())
	}
}

func TestAGPUIsChosenByIndexOrUUID(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{})
	const second = "a1a1a1a1-a1a1-a1a1-a1a1-a1a1a1a1a1a1"
	for gpu, want := range map[string]int{"": 0, "0": 0, "1": 1, "GPU-a0": 0, "gpu-A1": 1, second: 1, "GPU-" + second: 1} {
		c := must(driver.Open(gpu))
		if got := c.Info().Index; got != want {
			t.Errorf("%q chose GPU %d, want %d", gpu, got, want)
		}
		check(t, c.Close())
	}
	for gpu, want := range map[string]string{"2": "no GPU has", "-1": "no GPU has", "GPU-": "no GPU has", "GPU-a": "several"} {
		_, err := driver.Open(gpu)
		wantError(t, err, want, "1 is Sluice test stand-in (GPU-"+second+")")
	}
}

// The driver is loaded once in a process, so each case runs in a child.
func TestAMissingDriverOrGPUIsAnError(t *testing.T) {
	const child = "CUDA_TEST_ONLY_OPEN"
	if os.Getenv(child) != "" {
		_, err := driver.Open("")
		fmt.Println(err)
		return
	}
	broken := t.TempDir()
	check(t, os.WriteFile(filepath.Join(broken, "libcuda.so.1"), nil, 0o644))
	for setting, want := range map[string]error{"LD_LIBRARY_PATH=" + broken: driver.ErrNoDriver,
		"CUDA_VISIBLE_DEVICES=": driver.ErrNoGPU} {
		command := exec.Command(must(os.Executable()), "-test.run=^"+t.Name()+"$")
		command.Env = append(os.Environ(), child+"=1", setting)
		if out, err := command.CombinedOutput(); err != nil || !strings.HasPrefix(string(out), want.Error()) {
			t.Errorf("with %s: %v, %s", setting, err, out)
		}
	}
}
