//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/kernels"
)

// Every key that the CPU scores fits in the shared memory of scoreBlocks.
const _ = uint(maxKeyDim - kernels.MaxIndexDim)

func entriesOf(e device.Entries) entriesArg {
	return entriesArg{offset: int64(e.Offset / 2), size: int32(e.Size), ratio: int32(e.Ratio)}
}

func (d *Device) StoreEntries(src device.Buffer, segments []device.Segment, entries device.Entries) {
	d.listPlaces(segments, func(s *device.Segment, position int) place {
		if (position+1)%entries.Ratio != 0 {
			return place{}
		}
		entry := position / entries.Ratio
		memory := s.Pages[entries.Page(entry)].(*page).memory
		return place{memory.Slice(entries.Offset, entries.Offset+entries.Bytes()).Address(), int64(entry % entries.PerPage())}
	})
	rows := len(d.places)
	launch(d, d.kernels.storeEntries, overRows(rows, entries.Size), &entryStoringArgs{
		src: src.(*buffer).first(rows), places: upload(d, d.places), size: int32(entries.Size), perPage: int32(entries.PerPage()),
	})
}

func (d *Device) Choose(dst device.Buffer, segments []device.Segment, index device.Index) {
	scored := func(position int) int {
		if blocks := (position + 1) / index.Keys.Ratio; blocks > dst.Cols() {
			return blocks
		}
		return 0
	}
	d.eachGroup(segments, scored, device.ScoreBytes, func(g *rowGroup) {
		args := indexArgs{
			group: d.uploadGroup(g), keys: entriesOf(index.Keys),
			dst: d.written(dst, g.end()), queries: index.Queries.(*buffer).first(g.end()), weights: optionalRows(index.Weights, g.end()),
			heads: int32(index.Queries.Cols() / index.Keys.Size), chosen: int32(dst.Cols()),
		}
		launch(d, d.kernels.scoreBlocks, overChannels(len(g.rows), g.mostCount), &args)
		launch(d, d.kernels.chooseBlocks, driver.Dim{X: len(g.rows)}, &args)
	})
}
