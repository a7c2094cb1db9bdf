package profile

import (
	"errors"

	"gonum.org/v1/gonum/floats"

	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	countsFormat = "sluice-expert-profile"
	// Counts are halved at this many tokens, so that they follow a changing workload.
	countsMemoryTokens = 8192
)

// Counts are the running counts of decode's look-ups.
type Counts struct {
	Tokens float64   `json:"tokens"`
	Uses   []float64 `json:"uses"` // by key
}

func NewCounts(keys int) *Counts { return &Counts{Uses: make([]float64, keys)} }

func (c *Counts) AddTokens(tokens int) {
	c.Tokens += float64(tokens)
	for c.Tokens > countsMemoryTokens {
		c.Tokens /= 2
		floats.Scale(0.5, c.Uses)
	}
}

// Rates returns the uses per token, by key. None is above 1, even in a loop: such an expert is always worth keeping.
func (c *Counts) Rates() []float64 {
	rates := make([]float64, len(c.Uses))
	for key, uses := range c.Uses {
		rates[key] = min(uses/max(c.Tokens, 1), 1)
	}
	return rates
}

func (c *Counts) Save(path string, model Model) error {
	return save(path, wholefile.Public, countsFormat, model, c)
}

func LoadCounts(path string, model Model) (*Counts, error) {
	c, err := load[Counts](path, countsFormat, model)
	if err != nil {
		return nil, err
	}
	if len(c.Uses) != model.Keys || !within(c.Uses, 0, 1<<31) || c.Tokens < 0 || c.Tokens > countsMemoryTokens {
		return nil, errors.New("its counts are damaged")
	}
	return &c, nil
}
