package draft

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"
)

// simulateHead returns the speed of a recurrent model with a head, as a multiple of that without. A step takes rows^exponent, give
// or take a fifth, and a run of the head takes cost. chance is that of each guess, by step.
func simulateHead(sequences int, exponent, cost float64, chance func(step int) float64) float64 {
	const steps = 3000
	random, p, h := rand.New(rand.NewPCG(4, 1)), Planner{Replays: true}, HeadPlanner{}
	offers, texts, all := make([]Offer, sequences), make([][]int32, sequences), make([]*HeadGuesses, sequences)
	for i := range all {
		all[i] = new(HeadGuesses)
	}
	total, tokens, replays := 0.0, 0, 0
	for step := range steps {
		for i, g := range all {
			h.Begin(g, texts[i])
		}
		for range h.Depth(&p, all, sequences) {
			for _, g := range all {
				g.Add(map[bool]int32{false: 1}[random.Float64() < chance(step)]) // the text is all zeros
			}
			total += cost
			h.Record(time.Duration(cost * 1e6))
		}
		if step == 1 { // as if the process had been suspended
			h.Record(time.Minute)
		}
		for i, g := range all {
			offers[i].Guesses = g.Run
		}
		p.Plan(offers, 200)
		rows := sequences + replays
		replays = 0
		for i := range offers {
			o, accepted := &offers[i], 0
			for accepted < o.Depth && o.Guesses[accepted].Token == 0 {
				accepted++
			}
			texts[i] = append(texts[i], make([]int32, 1+accepted)...)
			rows, tokens = rows+o.Depth, tokens+1+accepted
			if accepted < o.Depth {
				replays += accepted
			}
		}
		took := math.Pow(float64(rows)/float64(sequences), exponent)
		total += took
		p.Record(sequences, rows, time.Duration(took*(0.8+0.4*random.Float64())*1e6))
	}
	return float64(tokens) / float64(sequences) / total
}

func TestAHeadRunsOnlyWhereItPays(t *testing.T) {
	for _, sequences := range []int{1, 8} {
		for _, exponent := range []float64{0.1, 0.4, 0.7, 1} {
			for _, cost := range []float64{0.05, 0.2, 0.6} {
				for _, chance := range []float64{0, 0.5, 0.85} {
					ofOneGuess := (1 + chance) / (math.Pow(2, exponent) + cost)
					got := simulateHead(sequences, exponent, cost, func(int) float64 { return chance })
					if got < max(0.97, 0.85*ofOneGuess) {
						t.Errorf("%d sequences, exponent %v, cost %v, chance %v: %.2f times as fast; one guess a step gives %.2f",
							sequences, exponent, cost, chance, got, ofOneGuess)
					}
				}
			}
		}
	}
}

func TestAQuietHeadComesBack(t *testing.T) {
	if got := simulateHead(1, 0.3, 0.1, func(step int) float64 { return min(float64(step/1000), 0.9) }); got < 1.3 {
		t.Errorf("a head that is good in the last two thirds of the steps gives %.2f times the speed", got)
	}
}
