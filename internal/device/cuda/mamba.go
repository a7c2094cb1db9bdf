//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/kernels"
)

func (d *Device) Mamba(dst device.Buffer, in device.MambaInputs, segments []device.Segment, layer device.MambaLayer) {
	sequences, rows := d.uploadSequences(segments, layer.StateOffset, layer.StateBytes())
	args := mambaArgs{
		out: d.written(dst, rows), mixed: d.written(in.Mixed, rows), sequences: sequences,
		gates: in.Gates.(*buffer).first(rows), steps: d.written(in.Steps, rows),
		stepBias: rowAddress(layer.StepBias, 0), decayScale: rowAddress(layer.DecayScale, 0), skip: rowAddress(layer.Skip, 0),
		heads: int32(layer.Heads), groups: int32(layer.Groups), headDim: int32(layer.HeadDim), dim: int32(layer.StateDim),
	}
	d.convolve(convolutionArgs{
		x: args.mixed, weights: layer.Convolution.(*buffer).first(layer.Channels() / layer.StateDim), sequences: sequences,
		bias: rowAddress(layer.ConvolutionBias, 0), cols: int32(layer.Channels()), dim: args.dim,
	})
	k := &d.kernels
	launch(d, k.stepSizes, driver.Dim{X: rows}, &args)
	launch(d, k.scan, driver.Dim{X: len(d.sequences), Y: layer.Inner() / kernels.DeltaCols}, &args)
	addToChain(d, normKind, rows, layer.Inner(), &normArgs{
		dst: args.out, src: args.out, weights: layer.Norm.(*buffer).first(layer.Groups),
		runs: int32(layer.Groups), cols: int32(layer.Norm.Cols()), epsilon: layer.NormEpsilon,
	})
}
