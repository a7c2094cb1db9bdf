//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
)

func (d *Device) Pool(dst, values, gates device.Buffer, segments []device.Segment, pooling device.Pooling) {
	sequences, rows := d.uploadSequences(segments, pooling.StateOffset, pooling.StateBytes())
	launch(d, d.kernels.pool, overChannels(len(d.sequences), pooling.Dim), &poolingArgs{
		dst: d.written(dst, rows), values: values.(*buffer).first(rows),
		gates: optionalRows(gates, rows), bias: optionalRows(pooling.Bias, pooling.Ratio), sequences: sequences,
		dim: int32(pooling.Dim), ratio: int32(pooling.Ratio), overlaps: int64(flag(pooling.Overlaps)),
	})
}
