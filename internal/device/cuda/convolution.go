//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
)

func (d *Device) Convolve(dst, src device.Buffer, segments []device.Segment, c device.Convolution) {
	cols := src.Cols()
	sequences, rows := d.uploadSequences(segments, c.StateOffset, 4*c.Slots*cols)
	args := ringConvolutionArgs{
		dst: d.written(dst, rows), src: src.(*buffer).first(rows), weights: rowAddress(c.Weights, 0), sequences: sequences,
		cols: int32(cols), taps: int32(c.Taps), dilation: int32(c.Dilation), slots: int32(c.Slots), isActivated: flag(c.IsActivated),
		skip: c.Skip, scale: c.Scale,
	}
	if c.HeadWeights != nil {
		args.headWeights, args.headCols = c.HeadWeights.(*buffer).first(rows), int32(cols/(c.HeadWeights.Cols()/c.Taps))
	}
	launch(d, d.kernels.convolveRing, overChannels(len(d.sequences), cols), &args)
}
