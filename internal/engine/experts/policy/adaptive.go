package policy

import (
	"cmp"
	"slices"
)

// Adaptation tunes the adaptive policy.
type Adaptation struct {
	Every int     // rounds between swaps, at least 1
	Swaps int     // most swaps in a layer at a time
	Decay float64 // what heat is multiplied by afterwards
}

// DefaultAdaptation is what the live cache uses.
func DefaultAdaptation() Adaptation { return Adaptation{Every: 4, Swaps: 2, Decay: 0.9} }

// adaptive is the static policy, but every few rounds it swaps a layer's
// hottest absent experts for its coldest present ones.
type adaptive struct {
	*static
	config    Config
	heat      []float64
	recent    *lru
	lastRound []int // rounds count from 1
	round     int
	top       float64 // the highest score given out

	hot, cold []int // scratch
	swaps     []Swap
}

func newAdaptive(c Config) *adaptive {
	return &adaptive{
		static: newStatic(c), recent: newLRU(c), config: c, round: 1, top: float64(c.keys()),
		heat: make([]float64, c.keys()), lastRound: make([]int, c.keys()),
	}
}

func (p *adaptive) Use(key int) {
	p.static.Use(key)
	p.recent.Use(key)
	if p.lastRound[key] != p.round {
		p.lastRound[key] = p.round
		p.heat[key]++
	}
}

func (p *adaptive) EndRound(present []bool) []Swap {
	due := p.round%p.config.Adapt.Every == 0
	p.round++
	if !due {
		return nil
	}
	p.swaps = p.swaps[:0]
	for layer := range p.config.Layers {
		p.swapLayer(layer*p.config.Experts, present)
	}
	for key := range p.heat {
		p.heat[key] *= p.config.Adapt.Decay
	}
	return p.swaps
}

func (p *adaptive) swapLayer(first int, present []bool) {
	p.hot, p.cold = p.hot[:0], p.cold[:0]
	for key := first; key < first+p.config.Experts; key++ {
		if present[key] {
			p.cold = append(p.cold, key)
		} else {
			p.hot = append(p.hot, key)
		}
	}
	Rank(p.hot, p.heat)
	slices.SortFunc(p.cold, func(a, b int) int {
		return cmp.Or(cmp.Compare(p.heat[a], p.heat[b]), cmp.Compare(p.recent.Score[a], p.recent.Score[b]), a-b)
	})
	for i := range min(p.config.Adapt.Swaps, len(p.hot), len(p.cold)) {
		in, out := p.hot[i], p.cold[i]
		if p.heat[in] <= p.heat[out] {
			return
		}
		p.top++
		p.Score[in], p.Score[out] = p.top, -1
		p.swaps = append(p.swaps, Swap{In: in, Out: out})
	}
}
