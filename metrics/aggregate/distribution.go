package aggregate

import (
	"encoding/json"
	"math"

	"github.com/DataDog/sketches-go/ddsketch"

	"github.com/sluice/sluice/metrics"
)

// distribution is a set of durations in fixed memory, which can be merged.
type distribution struct {
	SumMS, MaxMS float64
	Sketch       sketch
}

// sketch travels in its own binary encoding.
type sketch struct{ *ddsketch.DDSketch }

func newSketch() sketch {
	s, err := ddsketch.LogCollapsingLowestDenseDDSketch(0.01, 2048)
	if err != nil {
		panic(err) // the constants are wrong
	}
	return sketch{s}
}

func (s sketch) MarshalJSON() ([]byte, error) {
	var encoded []byte
	s.Encode(&encoded, true)
	return json.Marshal(encoded)
}

func (s *sketch) UnmarshalJSON(data []byte) error {
	var encoded []byte
	if err := json.Unmarshal(data, &encoded); err != nil {
		return err
	}
	*s = newSketch()
	return s.DecodeAndMergeWith(encoded)
}

func (d *distribution) add(ms float64) {
	d.SumMS += ms
	d.MaxMS = max(d.MaxMS, ms)
	_ = d.Sketch.Add(ms) // fails only for values that measured has removed
}

func (d *distribution) merge(other distribution) {
	if other.Sketch.DDSketch != nil && d.Sketch.MergeWith(other.Sketch.DDSketch) == nil {
		d.SumMS += other.SumMS
		d.MaxMS = max(d.MaxMS, other.MaxMS)
	}
}

// latency is nil for an empty set.
func (d *distribution) latency() *metrics.Latency {
	n := d.Sketch.GetCount()
	if !(n >= 1) {
		return nil
	}
	percentile := func(share float64) float64 {
		// The sketch rounds ranks down, and would call the faster of two jobs p99.
		rank := math.Ceil(share * n)
		if rank >= n {
			return d.MaxMS
		}
		ms, _ := d.Sketch.GetValueAtQuantile((rank - 0.5) / (n - 1))
		return min(ms, d.MaxMS)
	}
	return &metrics.Latency{
		MeanMS: d.SumMS / n, P50MS: percentile(0.5), P90MS: percentile(0.9), P99MS: percentile(0.99), MaxMS: d.MaxMS,
	}
}
