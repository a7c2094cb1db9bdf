//go:build cuda

package cuda

import (
	"github.com/sluice/sluice/internal/device"
)

// uploadSequences makes d.sequences of the segments that have rows, for a layer whose state is those bytes of theirs.
func (d *Device) uploadSequences(segments []device.Segment, offset, bytes int) (table uint64, rows int) {
	state := func(p device.Page) uint64 {
		if p == nil {
			return 0
		}
		return p.(*page).memory.Slice(offset, offset+bytes).Address()
	}
	d.sequences = d.sequences[:0]
	for _, s := range segments {
		rows += s.Skip
		if s.Rows > 0 {
			d.sequences = append(d.sequences, sequence{
				state: state(s.State), saved: state(s.Saved),
				from: int32(rows), to: int32(rows + s.Rows), saveBefore: int32(rows + s.SaveAfter), position: int32(s.Position),
			})
		}
		rows += s.Rows
	}
	return upload(d, d.sequences), rows
}

func (d *Device) convolve(args convolutionArgs) {
	launch(d, d.kernels.convolve, overChannels(len(d.sequences), int(args.cols)), &args)
}
