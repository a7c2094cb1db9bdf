package experts

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// fixture is a model of 8 experts, top 2. Its layer 1 is dense, and its layer 3
// has smaller experts than 0 and 2, since it lacks a matrix.
type fixture struct {
	file  *gguf.File
	shape Shape
	want  map[[3]int][]byte // by layer, expert and matrix: packed in one go
	slot  int64             // bytes of an expert of layer 0
}

func newFixture(t testing.TB, seed uint64) *fixture {
	t.Helper()
	m := testmodel.Small(gguf.Q8_0)
	m.Layers, m.Experts, m.TopK, m.FeedForward, m.Hidden, m.Seed = 3, 8, 2, 32, 128, seed
	path := filepath.Join(t.TempDir(), "model.gguf")
	must(t, m.Write(context.Background(), path, progress.Reporter{}))
	file, err := gguf.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	f := &fixture{file: file, shape: Shape{Experts: 8, TopK: 2, Layers: make([][]Matrix, 4)}, want: map[[3]int][]byte{}}
	for block, layer := range []int{0, 2, 3} {
		for i, name := range []string{"gate", "up", "down"}[:3-layer/3] {
			tensor, _ := file.Tensor(fmt.Sprintf("blk.%d.ffn_%s_exps.weight", block, name))
			format, _ := kernels.FormatOf(uint32(tensor.Type))
			matrix := Matrix{Offset: tensor.Offset, Bytes: int(tensor.Bytes) / 8,
				Format: format, Rows: tensor.Shape[1], Cols: tensor.Shape[0]}
			f.shape.Layers[layer] = append(f.shape.Layers[layer], matrix)
			for expert := range 8 {
				raw, packed := make([]byte, matrix.Bytes), make([]byte, format.PackedBytes(matrix.Rows, matrix.Cols))
				_, err := file.ReadAt(raw, matrix.Offset+int64(expert*matrix.Bytes))
				must(t, err)
				format.Pack(packed, raw, matrix.Rows, matrix.Cols)
				f.want[[3]int{layer, expert, i}] = packed
			}
		}
	}
	f.slot = int64(f.shape.layout().Layers[0].SlotBytes)
	return f
}

// oneLayer keeps only layer 0, so that a cache of n × slot bytes has n slots.
func (f *fixture) oneLayer() *fixture {
	f.shape.Layers = f.shape.Layers[:1]
	return f
}

// failer is what testing.T and rapid.T share.
type failer interface {
	Helper()
	Fatal(...any)
	Fatalf(string, ...any)
	Cleanup(func())
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func (f *fixture) open(t failer, bytes int64, opts Options) *Cache {
	t.Helper()
	return f.openLogging(t, bytes, opts, io.Discard)
}

func (f *fixture) openLogging(t failer, bytes int64, opts Options, log io.Writer) *Cache {
	t.Helper()
	c, err := Open(f.file, f.shape, bytes, VRAM{}, opts, slog.New(slog.NewTextHandler(log, nil)))
	must(t, err)
	t.Cleanup(func() { must(t, c.Close()) })
	return c
}

// route makes one row of each two experts.
func route(job *Job, decode bool, layer int, experts ...int32) Routing {
	r := Routing{Layer: layer, Experts: experts, Weights: slices.Repeat([]float32{0.75, 0.25}, len(experts)/2)}
	for i := range len(experts) / 2 {
		r.Rows = append(r.Rows, Row{Job: job, Decode: decode, Token: int32(100 + i), Position: i})
	}
	return r
}

// drain takes every expert of an open fetch, and fails unless it gets the right
// bytes of each one once, or an error. It leaves no pin in either case.
func (f *fixture) drain(t failer, fetch *Fetch, r Routing) error {
	t.Helper()
	defer func() {
		fetch.Close()
		c := fetch.tier.cache
		c.mu.Lock()
		defer c.mu.Unlock()
		if key := slices.IndexFunc(c.ram.entries, func(e entry) bool { return e.pinned() }); key >= 0 {
			t.Fatalf("expert %d is still pinned", key)
		}
	}()
	var got []int32
	for {
		handles, err := fetch.Next()
		if err != nil {
			return err
		}
		if len(handles) == 0 {
			break
		}
		for _, h := range handles {
			got = append(got, int32(h.Expert))
			for i := range f.shape.Matrices(r.Layer) {
				if !bytes.Equal(h.Matrix(i), f.want[[3]int{r.Layer, h.Expert, i}]) {
					t.Fatalf("layer %d, expert %d, matrix %d has the wrong bytes", r.Layer, h.Expert, i)
				}
			}
		}
	}
	slices.Sort(got)
	if want := slices.Compact(slices.Sorted(slices.Values(r.Experts))); !slices.Equal(got, want) {
		t.Fatalf("layer %d gave experts %v, want %v", r.Layer, got, want)
	}
	return nil
}

// step is a whole forward pass of a one-layer model.
func (f *fixture) step(t failer, c *Cache, r Routing) {
	t.Helper()
	must(t, f.drain(t, c.Fetch(r), r))
	c.EndStep(r.Rows)
}

// awaitIdle waits until the readers have nothing left to do.
func awaitIdle(c *Cache) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for l := &c.ram.loads; l.pending() || l.demandReads+l.prefetchReads > 0; {
		c.mu.Unlock()
		runtime.Gosched()
		c.mu.Lock()
	}
}

func presentKeys(c *Cache) (keys []int) {
	awaitIdle(c)
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, present := range c.ram.present {
		if present {
			keys = append(keys, key)
		}
	}
	return keys
}

// readerFunc makes a function an io.ReaderAt.
type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// intercept puts read in front of the real file.
func intercept(read func(file io.ReaderAt, p []byte, offset int64) (int, error)) func(io.ReaderAt) io.ReaderAt {
	return func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) { return read(file, p, offset) })
	}
}
