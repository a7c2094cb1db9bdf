// Package policy decides which experts a cache keeps. The live cache and
// the simulator run the same policies.
//
// An expert is named by its key: layer × experts per layer + expert, counting
// only the layers that have experts.
package policy

import (
	"cmp"
	"slices"
)

// Policy ranks experts. A cache that needs room evicts the one with the lowest score.
type Policy interface {
	// Visit says which visit to a layer of Config.Loop, from 0, the following calls of Use and Expect are about.
	Visit(visit int)
	// Use records that a decode token chose the expert.
	Use(key int)
	// Expect predicts that decode will use the experts from key first on at the
	// given rates, in uses per token, on the evidence of so many tokens.
	Expect(first int, rates []float64, tokens int)
	// EndRound follows each decode step, and may ask for experts to be exchanged.
	EndRound(present []bool) []Swap
	// Scores is indexed by key. The policy owns the slice, and keeps it current.
	Scores() []float64
	// AdmitsMisses is false if only swaps may change a full cache.
	AdmitsMisses() bool
}

// Base holds a policy's scores, and gives the methods that most policies have no use for.
type Base struct{ Score []float64 }

func (b *Base) Visit(int)                  {}
func (b *Base) Expect(int, []float64, int) {}
func (b *Base) EndRound([]bool) []Swap     { return nil }
func (b *Base) Scores() []float64          { return b.Score }
func (b *Base) AdmitsMisses() bool         { return true }

// Swap asks for an absent expert in place of a present one of the same layer.
type Swap struct{ In, Out int }

const (
	Default  = "default"
	LRU      = "lru"
	Static   = "static"
	Adaptive = "adaptive"
)

// Names lists the policies that a live cache can run.
func Names() []string { return []string{Default, LRU, Static, Adaptive} }

type Config struct {
	Layers, Experts int
	// Rates are the uses per token seen earlier, by key, or nil if nothing is known.
	Rates []float64
	Adapt Adaptation
	// Drafts are the keys of a prediction head, which runs between the steps.
	Drafts KeyRange
	Loop   Loop
}

func (c Config) keys() int  { return c.Layers * c.Experts }
func (c Config) base() Base { return Base{make([]float64, c.keys())} }

// New returns the policy of that name, which must be one of [Names].
func New(name string, c Config) Policy {
	switch name {
	case Default:
		return newForecast(c)
	case LRU:
		return newLRU(c)
	case Static:
		return newStatic(c)
	case Adaptive:
		return newAdaptive(c)
	}
	panic("there is no expert policy " + name)
}

// KeyRange is the keys from First up to, and without, End.
type KeyRange struct{ First, End int }

func (r KeyRange) Len() int         { return r.End - r.First }
func (r KeyRange) Has(key int) bool { return key >= r.First && key < r.End }

func (r KeyRange) All() []int {
	keys := make([]int, r.Len())
	for i := range keys {
		keys[i] = r.First + i
	}
	return keys
}

// Ranked lists the keys as [Rank] sorts them.
func (r KeyRange) Ranked(values []float64) []int {
	keys := r.All()
	Rank(keys, values)
	return keys
}

// Ranked is [KeyRange.Ranked] for all keys of values.
func Ranked(values []float64) []int { return KeyRange{End: len(values)}.Ranked(values) }

// Rank sorts indexes into values by their value: the greatest first, and ties to the lower index.
func Rank(order []int, values []float64) {
	slices.SortFunc(order, func(a, b int) int {
		if values[a] == values[b] {
			return a - b
		}
		return cmp.Compare(values[b], values[a])
	})
}
