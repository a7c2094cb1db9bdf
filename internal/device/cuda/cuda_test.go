//go:build cuda

package cuda

import (
	"bytes"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/device/cuda/driver/cudatest"
	"github.com/sluice/sluice/kernels"
)

func TestStagedValuesSurviveUntilTheGPUReadsThem(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		const rows, cols = 9, stagingBytes/4/4 + 1 // three rows fit in a half of the staging memory
		d := newGPU(t, testLimits())
		values := newBench(t, d).floats(rows * cols)
		written, scattered, gathered := must(d.NewBuffer(rows, cols)), must(d.NewBuffer(rows, cols)),
			must(d.NewBuffer(rows, cols))
		order := []int32{8, 1, 6, 3, 4, 5, 2, 7, 0} // its own inverse
		d.Gather(gathered, written, order)          // its table is overwritten before it is needed again
		lent := slices.Clone(values)
		d.Write(written, lent)
		d.WriteRows(scattered, order, lent)
		clear(lent)
		d.Gather(gathered, scattered, order)
		for _, b := range []device.Buffer{written, gathered} {
			if !slices.Equal(newBench(t, d).read(b, 0, rows), values) {
				t.Error("the rows changed on their way")
			}
		}
	})
}

func TestARememberedTableOutlivesTheNextUpload(t *testing.T) {
	d := newGPU(t, testLimits())
	for fill := range byte(3) {
		small, large := upload(d, []int32{3, 1, 2}), upload(d, bytes.Repeat([]byte{fill}, stagingBytes))
		if small >= large && small < large+stagingBytes {
			t.Errorf("in round %d, the second table lies over the first", fill)
		}
	}
}

func TestReadBringsManyRowsAtOnce(t *testing.T) {
	const rows, cols, perTrip = 6, maxCols, readbackBytes / (4 * maxCols)
	d := newGPU(t, testLimits())
	b, values := must(d.NewBuffer(rows, cols)), make([]float32, rows*cols)
	for i := range values {
		values[i] = float32(i)
	}
	d.Write(b, values)
	for row := range rows {
		if !slices.Equal(d.Read(b, row), values[row*cols:][:cols]) || d.readback.from != row/perTrip*perTrip {
			t.Errorf("row %d is wrong, or came with those from %d on", row, d.readback.from)
		}
	}
	d.WriteRows(b, []int32{rows - 1}, values[:cols])
	if got := d.Read(b, rows-1)[1]; got != 1 {
		t.Errorf("read %g from a row that has been written since", got)
	}
}

func TestRowsThatWereReadAheadAreNeverStale(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		d := newGPU(t, testLimits())
		b, other := must(d.NewBuffer(3, 2)), must(d.NewBuffer(1, 2))
		d.Write(b, []float32{1, 2, 3, 4, 5, 6})
		d.ReadAhead(b, 2)
		d.Write(other, []float32{7, 8})
		if got := newBench(t, d).read(b, 0, 3); !slices.Equal(got, []float32{1, 2, 3, 4, 5, 6}) || d.readback.from != 2 {
			t.Errorf("read %v, and fetched the rows from %d on", got, d.readback.from)
		}
		d.AddBias(b, other, 1)
		if got := d.Read(b, 0); !slices.Equal(got, []float32{8, 10}) {
			t.Errorf("read %v from a row that has been written since", got)
		}
	})
}

func TestPagesComeZeroedFromSharedSlabs(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		const size = 70_001
		d := newGPU(t, testLimits())
		first := must(d.NewPage(size))
		var users sync.WaitGroup
		for user := range byte(4) {
			users.Go(func() {
				for range 5 {
					a, b, got := must(d.NewPage(size)), must(d.NewPage(size)), make([]byte, size)
					a.Write(7, []byte{user + 1})
					b.CopyFrom(a)
					b.Write(size-1, []byte{9})
					a.Free()
					b.Read(got, 0)
					if got[7] != user+1 || got[size-1] != 9 || bytes.Count(got, []byte{0}) != size-2 {
						t.Errorf("user %d finds another's bytes, or not its own", user)
					}
					b.Free()
				}
			})
		}
		users.Wait()
		if held := d.PagesBytes(); held != slabBytes {
			t.Errorf("%d bytes are held for a few pages", held)
		}
		first.Free()
		if d.PagesBytes() != 0 {
			t.Errorf("%d bytes are held for no page", d.PagesBytes())
		}
	})
}

func TestAPageHasDoneWithWhatIsWrittenToIt(t *testing.T) {
	cudatest.EachOrder(t, func(t *testing.T) {
		p, lent := must(newGPU(t, testLimits()).NewPage(1)), []byte{7}
		defer p.Free()
		p.Write(0, lent)
		clear(lent)
		p.Read(lent, 0)
		if lent[0] != 7 {
			t.Errorf("read %d", lent[0])
		}
	})
}

func TestRunningOutOfVRAMLeavesTheDeviceUsable(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{VRAMBytes: int(scratchBytes(testLimits())) + slabBytes + 8<<20})
	d := newGPU(t, testLimits())
	held := must(d.NewPage(slabBytes))
	_, pageErr := d.NewPage(slabBytes)
	_, bufferErr := d.NewBuffer(slabBytes/64, 16)
	_, loadErr := d.Load(t.Context(), []device.Source{{Format: formatNamed("F32"), Rows: slabBytes / 128, Cols: 32}})
	for _, err := range []error{pageErr, bufferErr, loadErr} {
		if !errors.Is(err, driver.ErrOutOfMemory) {
			t.Errorf("got %v", err)
		}
	}
	held.Free()
	must(d.NewPage(slabBytes)).Free()
}

func TestNothingIsHeldAfterCloseOrAFailedOpen(t *testing.T) {
	for _, failing := range []int{1, 2, 99} { // the scratch, the staging memory, and none
		cudatest.Set(t, cudatest.Settings{FailAlloc: failing})
		context := cudatest.Open(t)
		d, err := newDevice(context, testLimits())
		if errors.Is(err, driver.ErrOutOfMemory) != (failing != 99) {
			t.Fatalf("with allocation %d failing, got %v", failing, err)
		}
		if err == nil {
			if held := context.HeldBytes(); held != scratchBytes(testLimits()) {
				t.Errorf("%d bytes are held, and scratchBytes is %d", held, scratchBytes(testLimits()))
			}
			newBench(t, d).matrix(formatNamed("Q8_0"), 3, 32)
			must(d.NewBuffer(1, 1))
			must(d.NewPage(1))
			if err := d.Close(); err != nil {
				t.Error(err)
			}
		}
		if context.HeldBytes() != 0 {
			t.Errorf("with allocation %d failing, %d bytes are left", failing, context.HeldBytes())
		}
	}
}

func TestAFailedLaunchSticks(t *testing.T) {
	cudatest.Set(t, cudatest.Settings{FailLaunch: 1})
	cudatest.CheckLeaks(t)
	d := must(newDevice(cudatest.Open(t), testLimits()))
	b, experts := newBench(t, d).buffer(1, 16), make([]int32, 2)
	d.Softcap(b, 1, 1)
	if row := d.Read(b, 0); d.Err() == nil || !slices.Equal(row, make([]float32, 16)) {
		t.Errorf("read %v with error %v", row, d.Err())
	}
	first := d.Err()
	d.Route(experts, make([]float32, 2), b, 2, false)
	if !slices.Equal(experts, []int32{0, 1}) {
		t.Errorf("chose %v", experts)
	}
	if err := d.Close(); err != nil || !errors.Is(d.Err(), first) {
		t.Errorf("closed with %v, and the failure became %v", err, d.Err())
	}
}

func TestLimitsAreRefusedByName(t *testing.T) {
	for want, exceed := range map[string]func(d *Device) error{
		"too long for a GPU, which takes 524288": func(d *Device) error {
			_, err := d.NewBuffer(1, maxCols+1)
			return err
		},
		"rows is too large": func(d *Device) error {
			_, err := d.Load(t.Context(), []device.Source{{Format: formatNamed("F32"), Rows: maxMatrixRows + 1, Cols: 32}})
			return err
		},
		"read weights": func(d *Device) error {
			_, err := d.Load(t.Context(), []device.Source{{File: bytes.NewReader(nil), Format: formatNamed("F32"), Rows: 1,
				Cols: 32}})
			return err
		},
		"not in VRAM": func(d *Device) error {
			d.Borrow(kernels.Matrix{Format: formatNamed("F32")})
			return d.Err()
		},
		"at most 4096 experts": func(d *Device) error {
			d.Route(make([]int32, 1), make([]float32, 1), must(d.NewBuffer(1, maxExperts+1)), 1, false)
			return d.Err()
		},
		"needs a table": func(d *Device) error {
			upload(d, make([]byte, stagingBytes+1))
			return d.Err()
		},
		"attention over 512 positions": func(d *Device) error {
			d.scratch.partials = driver.Memory{}
			heads, b := device.Heads{Queries: 1, KVs: 1, Dims: dims(16, 16)}, must(d.NewBuffer(1, 16))
			d.Attend(b, b, []device.Segment{{Rows: 1, Pages: []device.Page{must(d.NewPage(heads.Bytes()))}}}, heads)
			return d.Err()
		},
	} {
		d := must(newDevice(cudatest.Open(t), testLimits()))
		if err := exceed(d); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
		if err := d.Close(); err != nil {
			t.Error(err)
		}
	}
}

func TestALargeMatrixIsLoadedInPieces(t *testing.T) {
	twins(t, func(b *bench) {
		const cols, rows = 256, 2*loadPieceBytes/(4*256) + 3
		b.Embed(b.buffer(3, cols), b.matrix(formatNamed("F32"), rows, cols), []int32{5, rows / 2, rows - 1}, 1)
	})
}
