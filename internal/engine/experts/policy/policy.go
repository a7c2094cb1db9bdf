// Package policy decides which experts are worth keeping. The live cache and
// the simulator run the same policies.
//
// An expert is named by its key: layer × experts per layer + expert, counting
// only the layers that have experts.
package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// Policy ranks experts. A cache that needs room evicts the expert of least worth.
type Policy interface {
	// Use records that a decode token chose the expert.
	Use(key int)
	// Expect foretells that decode will use the experts from key first on at the
	// given rates, in uses per token, on the evidence of so many tokens.
	Expect(first int, rates []float64, tokens int)
	// EndRound follows each decode step, and may ask for experts to be exchanged.
	EndRound(present []bool) []Swap
	// Worth is indexed by key. The policy owns the slice, and keeps it current.
	Worth() []float64
	// AdmitsMisses is false if only swaps may change a full cache.
	AdmitsMisses() bool
}

// Swap asks for an absent expert in place of a present one of the same layer.
type Swap struct{ In, Out int }

// The policies' names.
const (
	Default  = "default"
	LRU      = "lru"
	Static   = "static"
	Adaptive = "adaptive"
)

// Names lists the policies that a live cache can run.
func Names() []string { return []string{Default, LRU, Static, Adaptive} }

// Config is what a policy starts from.
type Config struct {
	Layers, Experts int
	// Rates are the uses per token seen earlier, by key, or nil if nothing is known.
	Rates []float64
	// Adapt tunes the adaptive policy.
	Adapt Adaptation
}

func (c Config) keys() int { return c.Layers * c.Experts }

// New returns the policy of that name.
func New(name string, c Config) (Policy, error) {
	switch name {
	case Default:
		return newForecast(c), nil
	case LRU:
		return newRecency(c), nil
	case Static:
		return newFixed(c), nil
	case Adaptive:
		return newAdaptive(c), nil
	}
	return nil, fmt.Errorf("there is no expert policy %q: use one of %s", name, strings.Join(Names(), ", "))
}

// Ranked returns the indexes of values, the greatest value first and ties to the lower index.
func Ranked(values []float64) []int {
	order := make([]int, len(values))
	for i := range order {
		order[i] = i
	}
	Rank(order, values)
	return order
}

// Rank sorts indexes into values as [Ranked] does.
func Rank(order []int, values []float64) {
	slices.SortFunc(order, func(a, b int) int {
		if values[a] == values[b] {
			return a - b
		}
		return cmp.Compare(values[b], values[a])
	})
}
