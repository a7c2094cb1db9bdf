//go:build cuda

package cuda

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

// attendSparsely gathers what a row sees, so nothing else is read. Rows to which the sparsity makes no difference attend as usual.
func (d *Device) attendSparsely(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	d.usual = heads.AppendUngathered(d.usual[:0], segments)
	d.attend(dst, queries, d.usual, heads, tablePages)
	d.eachGroup(segments, heads.Gathered, heads.GatheredBytes, func(g *rowGroup) {
		d.gatherSeen(g, heads)
		d.attendGathered(dst, queries, g, heads)
	})
}

func (d *Device) gatherSeen(g *rowGroup, heads device.Heads) {
	s := &heads.Sparsity
	args := gatheringArgs{
		group: d.uploadGroup(g), entries: entriesOf(s.Entries), offset: int64(heads.Offset / 2),
		keyDim: int32(heads.Dims.Key), heads: int32(heads.KVs), window: int32(heads.Window), ring: int32(heads.Ring), mostChosen: math.MaxInt32,
	}
	args.entries.ratio = int32(s.Ratio)
	if !heads.Dims.IsLatent {
		args.valueDim = int32(heads.Dims.Value)
	}
	if s.Choice != nil {
		args.choice, args.mostChosen = s.Choice.(*buffer).between(s.ChoiceRow, s.ChoiceRow+g.end()), int32(s.Choice.Cols())
	}
	launch(d, d.kernels.gatherSeen, driver.Dim{X: len(g.rows), Y: round.Pieces(g.mostCount, kernels.TileRows), Z: heads.KVs}, &args)
}

// attendGathered makes each row a sequence of its own, at the end of its gathered pages.
func (d *Device) attendGathered(dst, queries device.Buffer, g *rowGroup, heads device.Heads) {
	heads.Window, heads.Offset = 0, 0
	d.pages, d.bundles = d.pages[:0], d.bundles[:0]
	for _, r := range g.rows {
		d.addBundles(heads, len(d.pages), int(r.row), int(r.count)-1, 1)
		for offset := 0; offset < heads.GatheredBytes(int(r.count)); offset += heads.Bytes() {
			d.pages = append(d.pages, r.scratch+uint64(offset))
		}
	}
	d.attendBundles(dst, queries, heads, g.end(), round.Pieces(g.mostCount, spanPositions))
}
