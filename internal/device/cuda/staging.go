//go:build cuda

package cuda

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
)

const (
	// stagingBytes is the size of each half of the staging memory, and so of the largest table.
	stagingBytes = 2 << 20
	// recentTables is how many are remembered. Those of attention come again in every layer.
	recentTables = 16
)

// staging is the pinned memory through which values go to the GPU. The host fills one half while the GPU may
// still read the other. So an operation can count on its last two tables.
type staging struct {
	halves  [2]stagingHalf
	current int
	used    int
	recent  []table // in the current half, oldest first
}

type stagingHalf struct {
	host   []byte
	mirror driver.Memory // where its tables go; the stream's order keeps them until their kernels have run
	read   *driver.Event // the GPU has read host
}

type table struct {
	content []byte
	address uint64
}

// reserve returns at most stagingBytes of the staging memory, and their place in its mirror. The work that reads
// the first must be queued before the next call.
func (d *Device) reserve(bytes int) ([]byte, driver.Memory) {
	s := &d.staging
	if s.used+bytes > stagingBytes {
		d.flush()
		d.stream.Record(s.halves[s.current].read)
		s.current, s.used, s.recent = 1-s.current, 0, s.recent[:0]
		_ = s.halves[s.current].read.Sync() // Err has its failure
	}
	half, from, to := &s.halves[s.current], s.used, s.used+bytes
	s.used = round.Up(to, alignment)
	return half.host[from:to], half.mirror.Slice(from, to)
}

// copyStaged has a kernel copy whole words. The GPU's copy engine would take all the experts that are queued first.
func (d *Device) copyStaged(dst driver.Memory, held []byte) {
	words := round.Pieces(len(held), 4)
	launch(d, d.kernels.copyRows, overRows(min(words, 1), words), &copyArgs{
		dst: rowsArg{data: dst.Slice(0, len(held)).Address()}, src: rowsArg{data: driver.AddressOf(held)}, rows: 1, cols: int32(words),
	})
}

// send copies memory that is not pinned, and waits: a driver may read it as late as the copy's turn.
func (d *Device) send(dst driver.Memory, src []byte) error {
	defer runtime.KeepAlive(src)
	d.stream.ToDevice(dst, src)
	return d.stream.Sync()
}

// upload puts a table where the next kernels can read it, and returns its address.
func upload[T any](d *Device, entries []T) uint64 {
	s, content := &d.staging, viewAs[byte](entries)
	if len(content) > stagingBytes {
		d.context.Fail(fmt.Errorf("a batch needs a table of %d bytes, and a GPU takes %d", len(content), stagingBytes))
		return 0
	}
	var t table
	if i := slices.IndexFunc(s.recent, func(t table) bool { return bytes.Equal(t.content, content) }); i >= 0 {
		t = s.recent[i]
		s.recent = slices.Delete(s.recent, i, i+1)
	} else {
		held, mirror := d.reserve(len(content))
		copy(held, content)
		d.copyStaged(mirror, held)
		t = table{held, mirror.Address()}
	}
	if len(s.recent) == recentTables {
		s.recent = slices.Delete(s.recent, 0, 1)
	}
	s.recent = append(s.recent, t)
	return t.address
}

// isRun reports whether rows count up by one, as a single row does. Those need no table.
func isRun(rows []int32) bool {
	for i, row := range rows {
		if row != rows[0]+int32(i) {
			return false
		}
	}
	return true
}

// requireRows panics unless every row is below count. A kernel would reach into other memory.
func requireRows(rows []int32, count int) {
	if slices.ContainsFunc(rows, func(row int32) bool { return row < 0 || int(row) >= count }) {
		panic("cuda: row is out of range")
	}
}

// list returns rows, which are below count, for a kernel.
func (d *Device) list(rows []int32, count int) rowList {
	requireRows(rows, count)
	if len(rows) > 0 && isRun(rows) {
		return rowList{first: int64(rows[0])}
	}
	return rowList{list: upload(d, rows)}
}

// padded returns whole rows with the buffer's stride.
func (b *buffer) padded(values []float32) []float32 {
	if b.cols == b.stride {
		return values
	}
	spread := make([]float32, len(values)/b.cols*b.stride)
	for row := range len(values) / b.cols {
		copy(spread[row*b.stride:], values[row*b.cols:][:b.cols])
	}
	return spread
}

func (d *Device) Write(dst device.Buffer, values []float32) {
	b := dst.(*buffer)
	rows := len(values) / b.cols
	d.written(b, rows)
	if b.whole == b {
		d.write(b.memory, b.padded(values))
		return
	}
	for row := range rows {
		d.write(b.slice(row, row+1).Slice(4*b.from, 4*(b.from+b.cols)), values[row*b.cols:][:b.cols])
	}
}

func (d *Device) write(to driver.Memory, values []float32) {
	for piece := range slices.Chunk(viewAs[byte](values), stagingBytes) {
		held, _ := d.reserve(len(piece))
		copy(held, piece)
		d.copyStaged(to, held)
		to = to.Slice(len(held), to.Len())
	}
}

func (d *Device) WriteRows(dst device.Buffer, rows []int32, values []float32) {
	b := dst.(*buffer)
	requireRows(rows, b.rows())
	values = b.padded(values)
	for piece := range slices.Chunk(rows, max(1, maxCols/(b.stride+1))) {
		content, list := viewAs[byte](values[:len(piece)*b.stride]), viewAs[byte](piece)
		if isRun(piece) {
			list = nil
		}
		held, _ := d.reserve(len(content) + len(list))
		copy(held, content)
		to := rowList{first: int64(piece[0])}
		if list != nil {
			copy(held[len(content):], list)
			to.list = driver.AddressOf(held[len(content):])
		}
		launch(d, d.kernels.copyRows, overRows(len(piece), b.cols), &copyArgs{
			dst: d.written(b, b.rows()), to: to,
			src: rowsArg{driver.AddressOf(held), int64(b.stride)}, rows: int32(len(piece)), cols: int32(b.cols),
		})
		values = values[len(piece)*b.stride:]
	}
}
