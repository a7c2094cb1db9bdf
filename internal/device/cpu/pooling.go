package cpu

import "github.com/sluice/sluice/internal/device"

const (
	poolLanes     = device.PoolLanes
	softmaxFloats = 3 * poolLanes // of a running softmax
)

// poolingLayer is the arguments of a Pool.
type poolingLayer struct {
	device.Pooling
	out, values, gates device.Buffer
	places             []int // of each row of the batch, in its block
}

// advance takes some lanes of the open entries through rows of the batch.
func (l *poolingLayer) advance(t *thread, state []float32, strip, from, to int) {
	lanes := func(b device.Buffer, row, col int) []float32 {
		return b.(*buffer).row(row)[col+strip*poolLanes:][:poolLanes]
	}
	open := l.OpenEntries()
	for row := from; row < to; row++ {
		for entry := range open {
			var gates [poolLanes]float32
			col := (open - 1 - entry) * l.Dim
			if l.gates != nil {
				copy(gates[:], lanes(l.gates, row, col))
				if l.Bias != nil {
					t.AddScaled(gates[:], lanes(l.Bias, l.places[row], col), 1)
				}
			}
			addToSoftmax(t, (*[softmaxFloats]float32)(state[entry*softmaxFloats:]), lanes(l.values, row, col), &gates)
		}
		out := lanes(l.out, row, 0)
		if l.places[row] < l.Ratio-1 {
			clear(out)
			continue
		}
		for i := range out {
			out[i] = state[2*poolLanes+i] / state[poolLanes+i]
		}
		moved := copy(state, state[softmaxFloats:])
		clear(state[moved:])
	}
}

func addToSoftmax(t *thread, softmax *[softmaxFloats]float32, values []float32, gates *[poolLanes]float32) {
	peaks, sums, totals := softmax[:poolLanes], softmax[poolLanes:2*poolLanes], softmax[2*poolLanes:]
	var factors [2 * poolLanes]float32 // of what is there, and of what is added
	for i, gate := range gates {
		higher := max(peaks[i], gate)
		if sums[i] == 0 {
			higher = gate
		}
		factors[i], factors[poolLanes+i] = peaks[i]-higher, gate-higher
		peaks[i] = higher
	}
	t.Exp(factors[:])
	for i := range poolLanes {
		old, added := factors[i], factors[poolLanes+i]
		sums[i] = float32(sums[i]*old) + added
		totals[i] = float32(totals[i]*old) + float32(values[i]*added)
	}
}

func (d *Device) Pool(dst, values, gates device.Buffer, segments []device.Segment, pooling device.Pooling) {
	places := d.pooling.layer.places[:0]
	for _, s := range segments {
		for i := -s.Skip; i < s.Rows; i++ {
			places = append(places, (s.Position+i)%pooling.Ratio)
		}
	}
	d.pooling.begin(poolingLayer{pooling, d.written(dst), values, gates, places}, segments, pooling.StateOffset)
	d.pooling.next(d, pooling.Dim/poolLanes, pooling.OpenEntries()*softmaxFloats, (*poolingLayer).advance)
}
