package aggregate

import (
	"errors"
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
)

// Native buckets: eight to a doubling, from 2^-24 (60 ns) to 2^40 (a tebibyte).
// Less counts as zero, and more goes in the last one.
const (
	nativeSchema     = 3
	nativePerOctave  = 1 << nativeSchema
	nativeLowOctave  = -24
	nativeHighOctave = 40
	nativeZero       = 1.0 / (1 << -nativeLowOctave)
)

// histogram has classic and native buckets, and needs its owner's lock. The client
// library's own pays for atomics and a concurrent map in every observation, which
// at one for each token was the largest cost of a job.
type histogram struct {
	desc    *prometheus.Desc
	created time.Time
	bounds  []float64

	count, zeros uint64
	sum          float64
	classic      []uint64 // not cumulative; the last is beyond all bounds
	native       [(nativeHighOctave - nativeLowOctave) * nativePerOctave]int64
}

func newHistogram(name, help string, labels prometheus.Labels, bounds []float64) *histogram {
	return &histogram{
		desc: prometheus.NewDesc("sluice_"+name, help, nil, labels), created: time.Now(),
		bounds: bounds, classic: make([]uint64, len(bounds)+1),
	}
}

// observe takes a finite value that is not negative.
func (h *histogram) observe(v float64) { h.observeSum(v, 1) }

// observeSum takes n values of which only the sum is known, and counts each as their mean.
func (h *histogram) observeSum(sum float64, n int) {
	v := sum / float64(n)
	h.count += uint64(n)
	h.sum += sum
	h.classic[firstAtLeast(h.bounds, v)] += uint64(n)
	if v <= nativeZero {
		h.zeros += uint64(n)
		return
	}
	// Bucket k ends at 2^(k/8). These are the ends within one doubling.
	ends := [nativePerOctave]float64{
		0.5, 0.5452538663326288, 0.5946035575013605, 0.6484197773255048,
		0.7071067811865475, 0.7711054127039704, 0.8408964152537144, 0.9170040432046711,
	}
	fraction, exponent := math.Frexp(v)
	k := (exponent-1)*nativePerOctave + firstAtLeast(ends[:], fraction)
	h.native[min(k-nativeLowOctave*nativePerOctave, len(h.native))-1] += int64(n)
}

func firstAtLeast(sorted []float64, v float64) int {
	for i, bound := range sorted {
		if v <= bound {
			return i
		}
	}
	return len(sorted)
}

// snapshot returns a copy that needs no lock.
func (h *histogram) snapshot() prometheus.Metric {
	cumulative, seen := map[float64]uint64{}, uint64(0)
	for i, bound := range h.bounds {
		seen += h.classic[i]
		cumulative[bound] = seen
	}
	filled := map[int]int64{}
	for i, n := range h.native {
		if n > 0 {
			filled[i+1+nativeLowOctave*nativePerOctave] = n
		}
	}
	classic, classicErr := prometheus.NewConstHistogram(h.desc, h.count, h.sum, cumulative)
	native, nativeErr := prometheus.NewConstNativeHistogram(h.desc, h.count, h.sum, filled, nil, h.zeros, nativeSchema, nativeZero, h.created)
	if err := errors.Join(classicErr, nativeErr); err != nil {
		return prometheus.NewInvalidMetric(h.desc, err)
	}
	return bothBuckets{native, classic}
}

// bothBuckets is a native histogram with the buckets of a classic one beside its own.
type bothBuckets struct {
	prometheus.Metric
	classic prometheus.Metric
}

func (b bothBuckets) Write(out *dto.Metric) error {
	var classic dto.Metric
	if err := errors.Join(b.Metric.Write(out), b.classic.Write(&classic)); err != nil {
		return err
	}
	out.Histogram.Bucket = classic.Histogram.Bucket
	return nil
}
