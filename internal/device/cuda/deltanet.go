//go:build cuda

package cuda

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
)

func (d *Device) DeltaNet(dst device.Buffer, in device.DeltaInputs, segments []device.Segment, layer device.DeltaLayer) {
	state := func(p device.Page) uint64 {
		if p == nil {
			return 0
		}
		return p.(*page).memory.Slice(layer.StateOffset, layer.StateOffset+layer.StateBytes()).Address()
	}
	rows := 0
	d.sequences = d.sequences[:0]
	for _, s := range segments {
		rows += s.Skip
		if s.Rows > 0 {
			d.sequences = append(d.sequences, sequence{
				state: state(s.State), saved: state(s.Saved),
				from: int32(rows), to: int32(rows + s.Rows), saveBefore: int32(rows + s.SaveAfter),
			})
		}
		rows += s.Rows
	}
	args := deltaArgs{
		out: d.written(dst, rows), mixed: d.written(in.Mixed, rows), sequences: upload(d, d.sequences),
		decays: d.written(in.Decays, rows), rates: d.written(in.Rates, rows),
		convolution: layer.Convolution.(*buffer).first(layer.MixedHeads()),
		decayBias:   rowAddress(layer.DecayBias, 0), decayScale: rowAddress(layer.DecayScale, 0),
		keyHeads: int32(layer.KeyHeads), valueHeads: int32(layer.ValueHeads), dim: int32(layer.Dim),
		queryLength: float32(1 / math.Sqrt(float64(layer.Dim))), lengthEpsilon: device.LengthEpsilon,
	}
	k, count := &d.kernels, len(d.sequences)
	launch(d, k.convolve, driver.Dim{X: count, Y: round.Pieces(layer.MixedHeads()*layer.Dim, blockThreads)}, &args)
	launch(d, k.normalize, driver.Dim{X: rows, Y: 2 * layer.KeyHeads}, &args)
	launch(d, k.deltaFactors, driver.Dim{X: rows}, &args)
	launch(d, k.deltaRule, driver.Dim{X: count, Y: layer.ValueHeads * layer.Dim / kernels.DeltaCols}, &args)
	d.RMSNorm(dst, dst, layer.Norm, rows, layer.NormEpsilon)
	d.gate(dst, in.Gates, rows, true)
}
