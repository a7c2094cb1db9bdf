package encoder

import (
	"context"
	"math"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/kernels"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func open(t testing.TB, path string) *gguf.File {
	file := must(gguf.Open(path))
	t.Cleanup(func() { file.Close() })
	return file
}

func newThreads(t testing.TB, isa kernels.ISA, count int) Threads {
	d := must(cpu.New(isa, count, device.Limits{InputRows: 1, InputCols: 1, ExpertRows: 1, ExpertCols: 1}))
	t.Cleanup(func() { d.Close() })
	return d
}

func fastest() kernels.ISA { return must(kernels.ChooseISA("")) }

func load(t testing.TB, e *encoder) {
	t.Helper()
	if err := e.Load(t.Context()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := e.Unload(); err != nil {
			t.Error(err)
		}
	})
}

func loadText(t testing.TB, file *gguf.File) *Text {
	text := must(NewText(file))
	load(t, &text.encoder)
	return text
}

func loadVision(t testing.TB, file *gguf.File) *Vision {
	vision := must(NewVision(file))
	load(t, &vision.encoder)
	return vision
}

func dot(a, b []float32) (sum float64) {
	for i := range a {
		sum += float64(a[i]) * float64(b[i])
	}
	return sum
}

// distance is the length of got - want, as a share of want's.
func distance(got, want []float32) float64 {
	if len(got) != len(want) {
		return math.Inf(1)
	}
	return math.Sqrt(max(0, dot(got, got)-2*dot(got, want)+dot(want, want)) / dot(want, want))
}

// tolerance is the distance that keys and values in half precision account for.
const tolerance = 2e-3

// cancelling ends a context after some jobs, and counts those that are run.
type cancelling struct {
	inner       Threads
	cancel      context.CancelFunc
	after, jobs int
}

func (c *cancelling) Threads() int { return c.inner.Threads() }

func (c *cancelling) RunTasks(tasks int, do func(*kernels.Core, int)) {
	c.inner.RunTasks(tasks, do)
	c.jobs++
	if c.jobs == c.after {
		c.cancel()
	}
}
