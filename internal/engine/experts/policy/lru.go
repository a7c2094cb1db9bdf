package policy

import "slices"

// lru scores an expert by the time of its last use.
type lru struct {
	Base
	clock float64
}

func newLRU(c Config) *lru {
	p := &lru{Base: c.base()}
	for _, key := range slices.Backward(Ranked(c.Rates)) {
		p.Use(key) // The most used starts as the most recent.
	}
	return p
}

func (p *lru) Use(key int) {
	p.clock++
	p.Score[key] = p.clock
}
