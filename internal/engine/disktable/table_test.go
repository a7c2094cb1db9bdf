package disktable

import (
	"errors"
	"io"
	"log/slog"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/kernels"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	rowsPerToken = 2
	// A row of Q8_0 has 170 bytes, as in Qwen3.8-Flash-Next, so some lie across two blocks.
	usualCols, usualRows = 160, 2000
	// farApart rows are never in one block.
	farApart = 50
)

type failer interface {
	Helper()
	Fatal(...any)
}

func must(t failer, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// fixture is a file that ends with a table of random bytes.
type fixture struct {
	file  *gguf.File
	shape Shape
	data  []byte
}

func newFixture(t *testing.T, kind gguf.Type, cols, rows int) *fixture {
	data := make([]byte, rows*kind.RowBytes(cols))
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	path := filepath.Join(t.TempDir(), "table.gguf")
	header := &gguf.Header{Tensors: []gguf.Tensor{{Name: "table", Type: kind, Shape: []int{cols, rows}}}}
	must(t, gguf.WriteFile(path, header, func(w *gguf.Writer) error {
		_, err := w.Write(data)
		return err
	}))
	f := &fixture{data: data, shape: Shape{Tensor: header.Tensors[0], RowsPerToken: rowsPerToken}}
	f.shape.Format, _ = kernels.FormatOf(uint32(kind))
	f.openFile(t, path)
	return f
}

func usualFixture(t *testing.T) *fixture { return newFixture(t, gguf.Q8_0, usualCols, usualRows) }

func (f *fixture) openFile(t *testing.T, path string) {
	file, err := gguf.Open(path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	f.file = file
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

// open calls before ahead of each read, which fails if that does. before may be nil.
func (f *fixture) open(t *testing.T, before func(offset int64) error) *Table {
	table, err := Open(f.file, f.shape, func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if before != nil {
				if err := before(offset); err != nil {
					return 0, err
				}
			}
			return file.ReadAt(p, offset)
		})
	}, slog.New(slog.DiscardHandler))
	must(t, err)
	t.Cleanup(func() { must(t, table.Close()) })
	return table
}

// want waits for a batch, and compares it with those rows, each decoded by itself. Random bytes make NaNs, so it compares bits.
func (f *fixture) want(t failer, b *Batch, rows []int32) {
	t.Helper()
	cols, rowBytes := f.shape.Tensor.Shape[0], f.shape.rowBytes()
	want := make([]float32, len(rows)*cols)
	alone := kernels.Matrix{Format: f.shape.Format, Rows: 1, Cols: cols, Data: make([]byte, f.shape.Format.PackedBytes(1, cols))}
	for i, row := range rows {
		alone.Format.Pack(alone.Data, f.data[int(row)*rowBytes:][:rowBytes], 1, cols)
		alone.Row(want[i*cols:][:cols], 0)
	}
	got, _, err := b.Wait()
	must(t, err)
	if !slices.EqualFunc(got, want, func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }) {
		t.Fatal("other values than those of rows", rows)
	}
}

// spaced returns so many rows, a step apart.
func spaced(first, step, count int) (rows []int32) {
	for i := range count {
		rows = append(rows, int32(first+i*step))
	}
	return rows
}

func TestEveryFormatGivesItsRows(t *testing.T) {
	const tableRows = 2*kernels.TileRows + 6 // more tokens than a tile
	formats := 0
	for kind := range gguf.Type(256) {
		if _, ok := kernels.FormatOf(uint32(kind)); !ok {
			continue
		}
		formats++
		t.Run(kind.String(), func(t *testing.T) {
			f, rows := newFixture(t, kind, 256, tableRows), spaced(tableRows-1, -1, tableRows)
			b := f.open(t, nil).NewBatch(tableRows / rowsPerToken)
			b.Start(rows)
			f.want(t, b, rows)
		})
	}
	if formats != len(kernels.Formats()) {
		t.Errorf("tried %d of %d formats", formats, len(kernels.Formats()))
	}
}

func TestRowsAcrossBlocksAreWholeAndNeighboursShareARead(t *testing.T) {
	f, rows := usualFixture(t), spaced(0, 1, usualRows)
	var reads atomic.Int64
	b := f.open(t, func(int64) error { reads.Add(1); return nil }).NewBatch(usualRows / rowsPerToken)
	b.Start(rows)
	f.want(t, b, rows)
	if blocks := store.BlockEnd(f.shape.Tensor.Offset+f.shape.Tensor.Bytes) / checksum.BlockBytes; reads.Load() != blocks {
		t.Errorf("%d blocks took %d reads", blocks, reads.Load())
	}
}

func TestARowThatTheTableLacksFailsOnlyItsBatch(t *testing.T) {
	f := usualFixture(t)
	b := f.open(t, nil).NewBatch(1)
	for _, row := range []int32{-1, usualRows} {
		b.Start([]int32{0, row})
		if _, _, err := b.Wait(); err == nil || !strings.Contains(err.Error(), "has no row") {
			t.Errorf("row %d gives %v", row, err)
		}
	}
	b.Start([]int32{0, 1})
	f.want(t, b, []int32{0, 1})
}

// gate holds up reads until it is closed, and counts them.
type gate struct {
	opened chan struct{}
	reads  atomic.Int64
}

// withGate runs test on synctest's clock.
func withGate(t *testing.T, test func(t *testing.T, f *fixture, table *Table, g *gate)) {
	f := usualFixture(t)
	synctest.Test(t, func(t *testing.T) {
		g := &gate{opened: make(chan struct{})}
		test(t, f, f.open(t, func(int64) error {
			g.reads.Add(1)
			<-g.opened
			return nil
		}), g)
	})
}

func TestKeepLeavesTheOtherTokensUnread(t *testing.T) {
	withGate(t, func(t *testing.T, f *fixture, table *Table, g *gate) {
		b, rows := table.NewBatch(20), spaced(0, farApart, 20*rowsPerToken)
		b.Start(rows)
		synctest.Wait()
		b.Keep([]int32{0, 15, 19})
		b.Keep([]int32{0, 2})
		close(g.opened)
		f.want(t, b, slices.Concat(rows[:rowsPerToken], rows[19*rowsPerToken:]))
		if reads := g.reads.Load(); reads != Readers+rowsPerToken {
			t.Errorf("got %d reads, want those under way and the last token's", reads)
		}
	})
}

func TestReadsOfAnEarlierStartAreIgnored(t *testing.T) {
	f := usualFixture(t)
	synctest.Test(t, func(t *testing.T) {
		// The earlier rows arrive last, while the batch still waits for a later one.
		delays := []time.Duration{2 * time.Second, 2 * time.Second, time.Second, 3 * time.Second}
		var reads atomic.Int64
		b := f.open(t, func(int64) error { time.Sleep(delays[reads.Add(1)-1]); return nil }).NewBatch(1)
		b.Start([]int32{0, 100})
		synctest.Wait()
		b.Start([]int32{200, 300})
		f.want(t, b, []int32{200, 300})
	})
}

func TestADecodeStepOvertakesAPrompt(t *testing.T) {
	f := usualFixture(t)
	synctest.Test(t, func(t *testing.T) {
		table := f.open(t, func(int64) error { time.Sleep(time.Second); return nil })
		prompt, step, rows := table.NewBatch(40), table.NewBatch(1), spaced(0, farApart/2, 40*rowsPerToken)
		prompt.Start(rows)
		synctest.Wait()
		step.Start([]int32{7, 1007})
		if _, waited, err := step.Wait(); err != nil || waited != 2*time.Second {
			t.Errorf("the step waited %v, want one read of the prompt's and its own (%v)", waited, err)
		}
		time.Sleep(time.Minute)
		if _, waited, _ := prompt.Wait(); waited != 0 {
			t.Errorf("rows that had arrived took a wait of %v", waited)
		}
		f.want(t, prompt, rows)
	})
}

func TestAFailedReadFailsOnlyABatchThatWantsItsRow(t *testing.T) {
	f, errDisk := usualFixture(t), errors.New("bad sector")
	synctest.Test(t, func(t *testing.T) {
		table := f.open(t, func(offset int64) error {
			time.Sleep(time.Second)
			if offset == 0 {
				return errDisk
			}
			return nil
		})
		b, rows := table.NewBatch(2), spaced(0, farApart, 2*rowsPerToken)
		b.Start(rows)
		if _, _, err := b.Wait(); !errors.Is(err, errDisk) {
			t.Errorf("got %v", err)
		}
		b.Start(rows)
		synctest.Wait()
		b.Keep([]int32{1})
		f.want(t, b, rows[rowsPerToken:])
		must(t, table.Err())
	})
}

func TestADamagedOrChangedFileIsALastingFault(t *testing.T) {
	for _, want := range []error{checksum.ErrDamaged, store.ErrChanged} {
		f := usualFixture(t)
		whole, err := os.ReadFile(f.file.Path)
		must(t, err)
		whole[f.shape.Tensor.Offset+int64(1000*f.shape.rowBytes())] ^= 1
		if errors.Is(want, checksum.ErrDamaged) {
			must(t, os.WriteFile(f.file.Path, whole, 0o600))
			f.openFile(t, f.file.Path)
		}
		table := f.open(t, nil)
		b := table.NewBatch(1)
		b.Start([]int32{0, 500})
		f.want(t, b, []int32{0, 500})
		if errors.Is(want, store.ErrChanged) {
			must(t, os.WriteFile(f.file.Path, append(whole, 0), 0o600))
		}
		b.Start([]int32{0, 1000})
		if _, _, err := b.Wait(); !errors.Is(err, want) || !errors.Is(table.Err(), want) || !strings.Contains(err.Error(), f.file.Path) {
			t.Errorf("got %v and the fault %v, want %v", err, table.Err(), want)
		}
	}
}

func TestAHungReadFailsBatchesUntilItReturns(t *testing.T) {
	withGate(t, func(t *testing.T, f *fixture, table *Table, g *gate) {
		b, rows, start := table.NewBatch(1), []int32{0, 100}, time.Now()
		for range 2 { // The second does not wait.
			b.Start(rows)
			if _, _, err := b.Wait(); !errors.Is(err, errHung) || time.Since(start) != store.ReadTimeout {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
		}
		if err := table.Err(); !errors.Is(err, errHung) || !strings.Contains(err.Error(), f.file.Path) {
			t.Errorf("the table's fault is %v", err)
		}
		close(g.opened)
		synctest.Wait()
		must(t, table.Err())
		b.Start(rows)
		f.want(t, b, rows)
	})
}

func TestCloseKeepsTheBuffersOfAHungRead(t *testing.T) {
	withGate(t, func(t *testing.T, _ *fixture, table *Table, g *gate) {
		table.NewBatch(1).Start([]int32{0, 100})
		synctest.Wait()
		if err := table.Close(); !errors.Is(err, errHung) {
			t.Errorf("Close gave %v", err)
		}
		close(g.opened) // The reads now fill their buffers, which would fail if those were unmapped.
		synctest.Wait()
	})
}

func TestBatchesHaveTheirRowsWhateverIsDoneToThem(t *testing.T) {
	const tokens = 24
	f := usualFixture(t)
	table := f.open(t, nil)
	batches := []*Batch{table.NewBatch(tokens), table.NewBatch(tokens)}
	property.Check(t, func(t *rapid.T) {
		wanted := make([][]int32, len(batches))
		for _, b := range batches {
			b.Start(nil)
		}
		for range 12 {
			i := rapid.IntRange(0, len(batches)-1).Draw(t, "batch")
			switch rapid.SampledFrom([]string{"start", "keep", "wait"}).Draw(t, "action") {
			case "start":
				count := rowsPerToken * rapid.IntRange(0, tokens).Draw(t, "tokens")
				wanted[i] = rapid.SliceOfN(rapid.Int32Range(0, usualRows-1), count, count).Draw(t, "rows")
				batches[i].Start(wanted[i])
			case "keep":
				var kept, rows []int32
				for token := range len(wanted[i]) / rowsPerToken {
					if rapid.Bool().Draw(t, "keeps") {
						kept, rows = append(kept, int32(token)), append(rows, wanted[i][token*rowsPerToken:][:rowsPerToken]...)
					}
				}
				batches[i].Keep(kept)
				wanted[i] = rows
			default:
				f.want(t, batches[i], wanted[i])
			}
		}
	})
}
