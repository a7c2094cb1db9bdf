// Package draft guesses a sequence's next tokens, and decides how many of the guesses are worth a row in a decode step.
// A guess never changes an answer: the engine keeps it only if the sampler picks the same token.
package draft

// MaxDepth is the most guesses that one sequence has in a step. With the known token, four such steps fill a KV page.
const MaxDepth = 15

// Guess is one of a run of tokens that may come next.
type Guess struct {
	Token  int32
	Chance float32 // that it is right, if those before it are
}

// Expected returns how many of a run of guesses will be right, on average.
func Expected(guesses []Guess) (tokens float32) {
	reached := float32(1)
	for _, g := range guesses {
		reached *= g.Chance
		tokens += reached
	}
	return tokens
}

// Join merges two sources' guesses, in the memory of the first. Where they agree, a guess has the higher of its chances. From
// where they differ, the more promising run goes on.
func Join(guesses, others []Guess) []Guess {
	same := 0
	for ; same < min(len(guesses), len(others)) && guesses[same].Token == others[same].Token; same++ {
		guesses[same].Chance = max(guesses[same].Chance, others[same].Chance)
	}
	if Expected(others[same:]) > Expected(guesses[same:]) {
		return append(guesses[:same], others[same:]...)
	}
	return guesses
}

// Odds is the recent hit rate of one kind of guess. The zero value has seen none.
type Odds struct{ hits, trials float32 }

const (
	priorTrials = 4    // how many trials the prior counts for
	oddsMemory  = 0.97 // what is left of a trial after each later one
)

// Record counts a guess whose predecessors were right.
func (o *Odds) Record(isRight bool) {
	o.hits, o.trials = o.hits*oddsMemory, o.trials*oddsMemory+1
	if isRight {
		o.hits++
	}
}

// Chance returns the hit rate, which starts at prior.
func (o *Odds) Chance(prior float32) float32 {
	return (o.hits + prior*priorTrials) / (o.trials + priorTrials)
}
