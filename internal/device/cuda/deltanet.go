//go:build cuda

package cuda

import (
	"math"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/kernels"
)

func (d *Device) DeltaNet(dst device.Buffer, in device.DeltaInputs, segments []device.Segment, layer device.DeltaLayer) {
	sequences, rows := d.uploadSequences(segments, layer.StateOffset, layer.StateBytes())
	args := deltaArgs{
		out: d.written(dst, rows), mixed: d.written(in.Mixed, rows), sequences: sequences,
		decays: d.written(in.Decays, rows), rates: d.written(in.Rates, rows),
		decayBias: rowAddress(layer.DecayBias, 0), decayScale: rowAddress(layer.DecayScale, 0),
		keyHeads: int32(layer.KeyHeads), valueHeads: int32(layer.ValueHeads), dim: int32(layer.Dim), isGrouped: flag(layer.IsGrouped),
		queryLength: float32(1 / math.Sqrt(float64(layer.Dim))), lengthEpsilon: device.LengthEpsilon, leastLogDecay: layer.LeastLogDecay,
	}
	d.convolve(convolutionArgs{
		x: args.mixed, weights: layer.Convolution.(*buffer).first(layer.MixedHeads()), sequences: sequences,
		cols: int32(layer.MixedHeads() * layer.Dim), dim: args.dim,
	})
	k := &d.kernels
	launch(d, k.normalize, driver.Dim{X: rows, Y: 2 * layer.KeyHeads}, &args)
	strips := driver.Dim{X: len(d.sequences), Y: layer.ValueHeads * layer.Dim / kernels.DeltaCols}
	if layer.LeastLogDecay == 0 {
		launch(d, k.deltaFactors, driver.Dim{X: rows}, &args)
		launch(d, k.deltaRule, strips, &args)
	} else {
		launch(d, k.keyDeltaFactors, driver.Dim{X: rows, Y: layer.ValueHeads}, &args)
		launch(d, k.keyDeltaRule, strips, &args)
	}
	d.RMSNorm(dst, dst, layer.Norm, rows, layer.NormEpsilon)
	d.gate(dst, in.Gates, rows, !layer.HasSigmoidGate)
}
