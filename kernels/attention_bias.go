package kernels

import "github.com/sluice/sluice/internal/round"

// RelativeBias is added to the scaled scores of the last Extent positions that a query sees. Latent heads take none.
type RelativeBias struct {
	Extent int // a multiple of 8, or 0 for no bias
	// Table has a run of Extent for each of a query's factors, from the farthest position to the query's own. A position's bias is the
	// sum of its numbers times the factors.
	Table   []float32
	Factors [][]float32 // by query
}

// addBias biases the scores of a bundle's query i, as weigh has them. It may change the scores after the positions that it sees.
func (c *Core) addBias(a *Attention, b *bundle, i, start, from, to int) {
	s, bias, query := &c.attention, &a.Bias, b.first+i
	farthest := int(a.Lengths[query]) - bias.Extent - start
	from = max(from, farthest)
	if from >= to {
		return
	}
	first, end := (from-farthest)/lanes*lanes, round.Up(to-farthest, lanes)
	sums := &s.sums[i] // is free until the values are mixed
	clear(sums[:end-first])
	for run, factor := range bias.Factors[query] {
		c.AddScaled(sums[:], bias.Table[run*bias.Extent:][first:end], factor)
	}
	c.AddScaled(s.scores[i][from-b.from:], sums[from-farthest-first:][:round.Up(to-from, lanes)], 1/a.Scale)
}
