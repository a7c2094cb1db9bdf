// Package admission calculates how many background sequences should run together: as many as make a token cheapest, and no more
// than KV will hold once they have grown. It keeps no sequences, and takes no memory from anyone.
package admission

import (
	"math"
	"slices"
)

// Costs are in bytes read from memory, or in what takes as long as that.
const (
	// diskCost is how much longer a byte takes from a good SSD than from memory.
	diskCost = 8
	// rowsPerRead rows take about as long to multiply with a matrix as the matrix takes to read from memory.
	rowsPerRead = 8
	// A larger batch must make a token this much cheaper, since it holds more memory, and more work is lost with it.
	leastGain = 0.02
)

// Costs describes a model in its budget.
type Costs struct {
	WeightBytes, ExpertBytes int64   // that every token needs, and of all routed experts
	ExpertShare              float64 // of those, that one token uses
	// The expert cache has up to CacheBytes, of what KV leaves of SharedBytes.
	CacheBytes, SharedBytes int64
}

// perToken estimates a token's cost in a pass of so many sequences. The pass reads each chosen expert once, so more
// sequences share more reads. But their KV takes memory from the expert cache, and then more of the reads go to the disk.
func (c Costs) perToken(sequences int, kvBytes int64) float64 {
	weights, experts, n := float64(c.WeightBytes), float64(c.ExpertBytes), float64(sequences)
	chosen := 1 - math.Pow(1-c.ExpertShare, n)
	absent := experts - float64(max(0, min(c.CacheBytes, c.SharedBytes-kvBytes)))
	arithmetic := (weights + c.ExpertShare*experts) / rowsPerRead
	// Reads from memory partly hide behind the arithmetic. Those from disk do not, since the cores must repack them.
	return math.Hypot(arithmetic, (weights+chosen*experts)/n) + diskCost*chosen*absent/n
}

// BestBatch returns how many sequences, from 1 to most, make a token cheapest. Each has eachBytes of KV, beside otherBytes in all.
func (c Costs) BestBatch(most int, eachBytes, otherBytes int64) int {
	costs := make([]float64, max(1, most))
	for i := range costs {
		costs[i] = c.perToken(i+1, otherBytes+int64(i+1)*eachBytes)
	}
	enough := slices.Min(costs) * (1 + leastGain)
	return 1 + slices.IndexFunc(costs, func(cost float64) bool { return cost <= enough })
}
