package cpu

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// BenchmarkDeltaNet takes a layer of Qwen3.5-35B's shape through a decode step. The layers' states together exceed the caches.
func BenchmarkDeltaNet(b *testing.B) {
	const layers, mostRows = 60, 4
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	isa, err := kernels.ChooseISA("")
	check(err)
	d, err := New(isa, 2, device.Limits{InputRows: mostRows, InputCols: 32, ExpertRows: 1, ExpertCols: 32})
	check(err)
	defer d.Close()
	random := func(rows, cols int) device.Buffer {
		made, err := d.NewBuffer(rows, cols)
		check(err)
		for i := range made.(*buffer).data {
			made.(*buffer).data[i] = -rand.Float32()
		}
		return made
	}
	h := device.DeltaHeads{KeyHeads: 16, ValueHeads: 32, Dim: 128}
	var all []device.DeltaLayer
	for i := range layers {
		all = append(all, device.DeltaLayer{
			DeltaHeads: h, StateOffset: i * h.StateBytes(), Convolution: random(h.MixedHeads(), kernels.ConvolutionTaps*h.Dim),
			DecayBias: random(1, h.ValueHeads), DecayScale: random(1, h.ValueHeads), Norm: random(1, h.Dim), NormEpsilon: 1e-6,
		})
	}
	state, err := d.NewPage(layers * h.StateBytes())
	check(err)
	defer state.Free()
	state.Write(0, make([]byte, layers*h.StateBytes())) // so that no step has page faults
	mixed, out := random(mostRows, h.MixedHeads()*h.Dim), random(mostRows, h.ValueHeads*h.Dim)
	gates := random(mostRows, h.ValueHeads*h.Dim)
	in := device.DeltaInputs{
		Mixed: random(mostRows, mixed.Cols()), Gates: random(mostRows, gates.Cols()),
		Decays: random(mostRows, h.ValueHeads), Rates: random(mostRows, h.ValueHeads),
	}
	for _, rows := range []int{1, mostRows} {
		b.Run(fmt.Sprint(rows, "rows"), func(b *testing.B) {
			b.SetBytes(int64(h.StateBytes()))
			for i := 0; b.Loop(); i++ {
				d.Gather(in.Mixed, mixed, d.counting[:rows])
				d.Gather(in.Gates, gates, d.counting[:rows])
				d.DeltaNet(out, in, []device.Segment{{Rows: rows, State: state}}, all[i%layers])
			}
		})
	}
}
