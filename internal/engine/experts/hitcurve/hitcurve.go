// Package hitcurve estimates the hit rate of an expert cache at every size at once.
//
// A cache with n slots holds about the n experts with the highest scores, so a look-up
// hits in all caches that are larger than its expert's rank.
package hitcurve

import (
	"gonum.org/v1/gonum/floats"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/metrics"
)

const (
	points           = 20
	sampleEvery      = 3       // decode steps at least; ranking costs a sort, so not all are sampled
	sortedPerStep    = 256     // keys on average, which spaces the samples of a large model further
	halveFromLookups = 1 << 16 // so that the curve follows a changing workload
)

// Estimator observes decode's look-ups. It is not safe for concurrent use.
type Estimator struct {
	ranking    []int   // keys
	firstPoint []uint8 // by key: the smallest size whose cache holds it
	hits       [points]float64
	lookups    float64
	steps      int
	isSampling bool
}

func New(keys policy.KeyRange) *Estimator {
	return &Estimator{ranking: keys.All(), firstPoint: make([]uint8, keys.End)}
}

func (e *Estimator) Use(key int) { e.hitFrom(e.firstPoint[key]) }

// HitAtAnySize counts a look-up that was served before it reached the cache.
func (e *Estimator) HitAtAnySize() { e.hitFrom(0) }

func (e *Estimator) hitFrom(point uint8) {
	if e.isSampling {
		e.hits[point]++
		e.lookups++
	}
}

// EndStep takes the policy's scores after a decode step.
func (e *Estimator) EndStep(scores []float64) {
	e.steps++
	e.isSampling = e.steps >= sampleEvery && (e.steps-sampleEvery)%max(sampleEvery, len(e.ranking)/sortedPerStep) == 0
	if !e.isSampling {
		return
	}
	policy.Rank(e.ranking, scores)
	for rank, key := range e.ranking {
		e.firstPoint[key] = uint8(((rank+1)*points - 1) / len(e.ranking))
	}
	if e.lookups > halveFromLookups {
		e.lookups /= 2
		floats.Scale(0.5, e.hits[:])
	}
}

// Curve returns evenly spaced sizes up to that of all experts, or nil before the first sample.
func (e *Estimator) Curve(allBytes int64) []metrics.CurvePoint {
	if e.lookups == 0 {
		return nil
	}
	curve, hits := make([]metrics.CurvePoint, points), 0.0
	for i := range curve {
		hits += e.hits[i]
		curve[i] = metrics.CurvePoint{Bytes: allBytes * int64(i+1) / points, HitRate: min(hits/e.lookups, 1)}
	}
	return curve
}
