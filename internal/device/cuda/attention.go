//go:build cuda

package cuda

import (
	"fmt"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// partialBytes holds what spans give until they are merged. A larger batch goes through in waves. One bundle
// must fit, which allows a million positions with values of 512.
const partialBytes = 34 << 20

// tablePages is the most that one table lists. A batch can see more, since sequences that share a prefix each list its pages.
const tablePages = stagingBytes / 8

// scoreBytes is what attendToFew keeps for a span of a task, beside the partials.
const scoreBytes = 4 * spanPositions * bundleQueries

// layerPage returns the address of a layer's heads in a sequence's page with that index, less the layer's offset.
func layerPage(s *device.Segment, heads device.Heads, index int) uint64 {
	p, offset := s.Locate(heads, index)
	return p.(*page).memory.Slice(offset, offset+heads.Bytes()).Address() - uint64(heads.Offset)
}

// listPlaces makes d.places, with a place for each row of the batch. Those that are skipped have none.
func (d *Device) listPlaces(segments []device.Segment, placeOf func(s *device.Segment, position int) place) {
	d.places = d.places[:0]
	for i := range segments {
		s := &segments[i]
		d.places = append(d.places, make([]place, s.Skip)...)
		for position := s.Position; position < s.Position+s.Rows; position++ {
			d.places = append(d.places, placeOf(s, position))
		}
	}
}

func (d *Device) StoreKV(keys, values device.Buffer, segments []device.Segment, heads device.Heads) {
	d.listPlaces(segments, func(s *device.Segment, position int) place {
		return place{layerPage(s, heads, position/kernels.PagePositions), int64(position % kernels.PagePositions)}
	})
	rows, cols := len(d.places), heads.KVs*max(heads.Dims.Key, heads.Dims.Value)
	args := storingArgs{
		keys: keys.(*buffer).first(rows), places: upload(d, d.places), offset: int64(heads.Offset / 2),
		heads: int32(heads.KVs), keyDim: int32(heads.Dims.Key),
	}
	if !heads.Dims.IsLatent {
		args.values, args.valueDim = values.(*buffer).first(rows), int32(heads.Dims.Value)
	}
	launch(d, d.kernels.storeKV, overRows(rows, cols), &args)
}

func (d *Device) Attend(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	if heads.Dims.Key > maxKeyDim {
		d.context.Fail(fmt.Errorf("a key size of %d is too large for a GPU, which takes %d", heads.Dims.Key, maxKeyDim))
	}
	if heads.Sparsity.Ratio > 0 {
		d.attendSparsely(dst, queries, segments, heads)
	} else {
		d.attend(dst, queries, segments, heads, tablePages)
	}
}

// attend takes the segments in groups that see at most so many pages.
func (d *Device) attend(dst, queries device.Buffer, segments []device.Segment, heads device.Heads, mostPages int) {
	for rows, spans := 0, 0; len(segments) > 0; {
		segments, rows, spans = d.bundle(segments, heads, rows, mostPages)
		if len(d.bundles) > 0 {
			d.attendBundles(dst, queries, heads, rows, spans)
		}
	}
}

func (d *Device) attendBundles(dst, queries device.Buffer, heads device.Heads, rows, spans int) {
	taskBytes := spans * bundleQueries * (heads.Dims.Value + 2) * 4
	wave := d.scratch.partials.Len() / taskBytes
	if wave == 0 {
		d.context.Fail(fmt.Errorf("attention over %d positions is too long for a GPU's scratch memory", spans*spanPositions))
		return
	}
	args := attentionArgs{
		out: d.written(dst, rows), queries: queries.(*buffer).first(rows),
		pages: upload(d, d.pages), offset: int64(heads.Offset / 2), bundles: upload(d, d.bundles),
		sinks:    rowsArg{data: rowAddress(heads.Sinks, 0)},
		partials: d.scratch.partials.Address(), bundleCount: int32(len(d.bundles)), spans: int32(spans),
		sharing: int32(heads.Queries / heads.KVs), keyDim: int32(heads.Dims.Key), valueDim: int32(heads.Dims.Value),
		window: int32(heads.Window), scale: heads.Scale, isLatent: flag(heads.Dims.IsLatent),
	}
	if heads.HasRowSinks {
		args.sinks = heads.Sinks.(*buffer).first(rows)
	}
	if bias := heads.Bias; bias.Extent > 0 {
		args.bias = relativeBiasArg{
			factors: bias.Factors.(*buffer).first(rows), table: rowAddress(bias.Table, 0),
			extent: int32(bias.Extent), rank: int32(bias.Factors.Cols() / heads.Queries),
		}
	}
	for first, all := 0, len(d.bundles)*heads.KVs; first < all; first += wave {
		args.firstTask = int32(first)
		tasks := min(wave, all-first)
		if all*spans <= d.fewSpans && tasks*(taskBytes+spans*scoreBytes) <= d.scratch.partials.Len() {
			d.attendToFew(args, tasks, tasks*taskBytes)
		} else {
			launch(d, d.kernels.attendSpan, driver.Dim{X: tasks, Y: spans}, &args)
		}
		launch(d, d.kernels.mergeSpans, driver.Dim{X: tasks, Y: bundleQueries}, &args)
	}
}

// attendToFew spreads each span over several blocks. The scores follow the partials, which take so many bytes.
func (d *Device) attendToFew(args attentionArgs, tasks, takenBytes int) {
	spans := int(args.spans)
	args.scores = d.scratch.partials.Slice(takenBytes, takenBytes+tasks*spans*scoreBytes).Address()
	launch(d, d.kernels.scorePage, driver.Dim{X: tasks, Y: spans, Z: spanPositions / kernels.PagePositions}, &args)
	launch(d, d.kernels.mixTile, driver.Dim{X: tasks, Y: spans, Z: int(args.valueDim) / kernels.TileRows}, &args)
}

// bundle lists the bundles of the first segments, which start at a row, and the pages that those see. It returns
// the other segments, the row at which they start, and the most spans of a bundle.
func (d *Device) bundle(segments []device.Segment, heads device.Heads, row, mostPages int) (_ []device.Segment, _, spans int) {
	d.pages, d.bundles = d.pages[:0], d.bundles[:0]
	for i := range segments {
		s := &segments[i]
		unseen, end := firstSeen(heads, s.Position)/kernels.PagePositions, round.Pieces(s.Position+s.Rows, kernels.PagePositions)
		if len(d.pages) > 0 && len(d.pages)+end-unseen > mostPages {
			return segments[i:], row, spans
		}
		row += s.Skip
		if s.Rows == 0 {
			continue
		}
		spans = max(spans, d.addBundles(heads, len(d.pages)-unseen, row, s.Position, s.Rows))
		for index := unseen; index < end; index++ {
			d.pages = append(d.pages, layerPage(s, heads, index))
		}
		row += s.Rows
	}
	return nil, row, spans
}

// addBundles lists the bundles of so many rows of a sequence, and returns the most spans of one.
func (d *Device) addBundles(heads device.Heads, firstPage, row, position, rows int) (spans int) {
	sharing := heads.Queries / heads.KVs
	for first := 0; first < rows*sharing; first += bundleQueries {
		count := min(bundleQueries, rows*sharing-first)
		d.bundles = append(d.bundles, bundle{int32(firstPage), int32(row), int32(position), int32(first), int32(count)})
		from, last := firstSeen(heads, position+first/sharing), position+(first+count-1)/sharing
		spans = max(spans, last/spanPositions-from/spanPositions+1)
	}
	return spans
}

func firstSeen(heads device.Heads, position int) int {
	if heads.Window == 0 {
		return 0
	}
	return max(0, position+1-heads.Window)
}
