//go:build cuda

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// buffer is some columns of the rows in memory. Unless it is a view, those are all.
type buffer struct {
	memory     driver.Memory
	from, cols int
	stride     int     // the whole one's cols, rounded up to the whole tiles that a product writes
	whole      *buffer // of which this is a view, or itself

	// Only a whole one has these.
	views  []*buffer
	filled int // the rows that were last written, which Read expects to be asked for
}

func (d *Device) NewBuffer(rows, cols int) (device.Buffer, error) {
	if cols > maxCols {
		return nil, fmt.Errorf("rows of %d values are too long for a GPU, which takes %d", cols, maxCols)
	}
	stride := round.Up(cols, kernels.TileRows)
	memory, err := d.context.Alloc(4 * rows * stride)
	if err != nil {
		return nil, err
	}
	d.stream.Fill(memory, 0)
	b := &buffer{memory: memory, cols: cols, stride: stride}
	b.whole = b
	return b, nil
}

func (b *buffer) Cols() int { return b.cols }

func (b *buffer) Columns(from, cols int) device.Buffer {
	if from < 0 || from%kernels.TileRows != 0 || from+cols > b.cols {
		panic(fmt.Sprintf("cuda: no view of columns %d to %d of %d", from, from+cols, b.cols))
	}
	whole, first := b.whole, b.from+from
	for _, view := range whole.views {
		if view.from == first && view.cols == cols {
			return view
		}
	}
	view := &buffer{memory: b.memory, from: first, cols: cols, stride: b.stride, whole: whole}
	whole.views = append(whole.views, view)
	return view
}

func (b *buffer) rows() int { return b.memory.Len() / (4 * b.stride) }

// slice returns rows of the whole buffer.
func (b *buffer) slice(from, to int) driver.Memory {
	return b.memory.Slice(4*from*b.stride, 4*to*b.stride)
}

// between returns rows for a kernel. It panics if there are fewer, since the kernel would not.
func (b *buffer) between(from, to int) rowsArg {
	return rowsArg{b.slice(from, to).Address() + 4*uint64(b.from), int64(b.stride)}
}

func (b *buffer) first(rows int) rowsArg { return b.between(0, rows) }

// optionalRows returns the first rows of a buffer, and null for no buffer.
func optionalRows(b device.Buffer, rows int) rowsArg {
	if b == nil {
		return rowsArg{}
	}
	return b.(*buffer).first(rows)
}

// rowAddress returns where a row of a buffer lies, and null for no buffer.
func rowAddress(b device.Buffer, row int) uint64 {
	if b == nil {
		return 0
	}
	return b.(*buffer).between(row, row+1).data
}

// written returns the first rows of a buffer, which are about to change.
func (d *Device) written(b device.Buffer, rows int) rowsArg {
	changed := b.(*buffer)
	if changed.whole == d.chain.summed {
		d.flush()
	}
	changed.whole.filled, d.readback.source = rows, nil
	if d.readback.ahead.source == changed.whole {
		d.readback.ahead.source = nil
	}
	if source := d.prepared.source; source != nil && source.whole == changed.whole {
		d.prepared.source = nil
	}
	return changed.first(rows)
}
