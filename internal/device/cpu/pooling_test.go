package cpu

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

func TestPoolingIsAWeightedMeanOfEachBlock(t *testing.T) {
	isa, _ := kernels.ChooseISA("")
	d, err := New(isa, 3, device.Limits{InputRows: 1, InputCols: 32, ExpertRows: 1, ExpertCols: 32})
	check(t, err)
	defer d.Close()
	for _, test := range []struct {
		ratio              int
		overlaps, hasGates bool
	}{{4, true, true}, {128, false, true}, {3, false, false}} {
		t.Run(fmt.Sprint(test), func(t *testing.T) {
			checkPooling(t, d, device.Pooling{Dim: 48, Ratio: test.ratio, Overlaps: test.overlaps, StateOffset: 64}, test.hasGates)
		})
	}
}

func checkPooling(t *testing.T, d device.Device, p device.Pooling, hasGates bool) {
	rng := rand.New(rand.NewPCG(1, 1))
	rows, cols, cut := 3*p.Ratio+1, p.OpenEntries()*p.Dim, p.Ratio+1
	upload := func(values []float32, cols int) device.Buffer {
		b, err := d.NewBuffer(len(values)/cols, cols)
		check(t, err)
		d.Write(b, values)
		return b
	}
	values, gates, bias := randomValues(rng, rows*cols), make([]float32, rows*cols), make([]float32, p.Ratio*cols)
	if hasGates {
		for i := range gates {
			gates[i] = 8*rng.Float32() + float32(i%3-1)*200 // whose powers a float32 cannot hold
		}
		bias = randomValues(rng, len(bias))
		p.Bias = upload(bias, cols)
	}
	pool := func(s device.Segment) (entries [][]float32) {
		out := upload(slices.Repeat([]float32{1}, s.Rows*p.Dim), p.Dim)
		var ownGates device.Buffer
		if hasGates {
			ownGates = upload(gates[s.Position*cols:], cols)
		}
		d.Pool(out, upload(values[s.Position*cols:], cols), ownGates, []device.Segment{s}, p)
		for row := range s.Rows {
			entries = append(entries, slices.Clone(d.Read(out, row)))
		}
		return entries
	}
	newState := func() device.Page {
		state, err := d.NewPage(p.StateOffset + p.StateBytes())
		check(t, err)
		t.Cleanup(state.Free)
		return state
	}
	saved := newState()
	entries := pool(device.Segment{Rows: rows, State: newState(), Saved: saved, SaveAfter: cut})
	for row, entry := range entries {
		for i, got := range entry {
			var sum, total, want float64
			if (row+1)%p.Ratio == 0 {
				for position := max(0, row+1-p.OpenEntries()*p.Ratio); position <= row; position++ {
					col := cols - p.Dim + i - (row-position)/p.Ratio*p.Dim
					weight := math.Exp(float64(gates[position*cols+col]) + float64(bias[position%p.Ratio*cols+col]))
					sum, total = sum+weight, total+weight*float64(values[position*cols+col])
				}
				want = total / sum
			}
			if !(math.Abs(float64(got)-want) < 1e-5) {
				t.Fatalf("value %d of row %d is %v, want %v", i, row, got, want)
			}
		}
	}
	resumed := pool(device.Segment{Position: cut, Rows: rows - cut, State: saved})
	if !slices.EqualFunc(resumed, entries[cut:], slices.Equal) {
		t.Error("the saved state leads to other entries")
	}
}
