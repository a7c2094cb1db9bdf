package aggregate

import (
	"math"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	dto "github.com/prometheus/client_model/go"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
)

// buckets gives a histogram's cumulative classic counts by bound, and its native ones by index.
func buckets(t *testing.T, metric prometheus.Metric) (classic map[float64]uint64, native map[int32]int64) {
	var m dto.Metric
	if err := metric.Write(&m); err != nil {
		t.Fatal(err)
	}
	h := m.Histogram
	classic, native = map[float64]uint64{}, map[int32]int64{math.MinInt32: int64(h.GetZeroCount())}
	for _, bucket := range h.Bucket {
		classic[bucket.GetUpperBound()] = bucket.GetCumulativeCount()
	}
	index, count, deltas := int32(0), int64(0), h.PositiveDelta
	for _, span := range h.PositiveSpan {
		index += span.GetOffset()
		for range span.GetLength() {
			if count, deltas = count+deltas[0], deltas[1:]; count > 0 {
				native[index] = count
			}
			index++
		}
	}
	return classic, native
}

func TestHistogramAgreesWithTheClientLibrary(t *testing.T) {
	property.Check(t, func(r *rapid.T) {
		ours := durationHistogram("seconds", "Help.", nil)
		theirs := prometheus.NewHistogram(prometheus.HistogramOpts{
			Name: "seconds", Buckets: ours.bounds, NativeHistogramBucketFactor: 1.1, NativeHistogramZeroThreshold: nativeZero,
		})
		anywhere := rapid.Map(rapid.Float64Range(-30, nativeHighOctave), math.Exp2)
		for _, v := range rapid.SliceOf(rapid.OneOf(anywhere, rapid.SampledFrom(ours.bounds), rapid.Just(0.0))).Draw(r, "values") {
			ours.observe(v)
			theirs.Observe(v)
		}
		wantClassic, wantNative := buckets(t, theirs)
		classic, native := buckets(t, ours.snapshot())
		same(t, wantClassic, classic)
		same(t, wantNative, native)
	})
}

func TestBucketsResolveAHopAndALongJob(t *testing.T) {
	h := durationHistogram("seconds", "Help.", nil)
	for _, s := range []float64{5e-6, 20e-6, 40e-6, 300, 600, 1200, maxMeasured} {
		h.observe(s)
	}
	for i, n := range h.classic {
		if n > 1 {
			t.Errorf("bucket %d holds %d of them", i, n)
		}
	}
}
