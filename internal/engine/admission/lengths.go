package admission

const (
	// rememberedAnswers is how many of the latest answers a guess rests on.
	rememberedAnswers = 256
	// firstGuess is the length of an answer, in tokens, if nothing is known.
	firstGuess = 64
)

// Lengths guesses how long answers will be. Their limit alone says little, since most end far below it.
type Lengths struct {
	latest [rememberedAnswers]struct{ tokens, limit int }
	next   int
}

// Record notes an answer that has ended.
func (l *Lengths) Record(tokens, limit int) {
	l.latest[l.next].tokens, l.latest[l.next].limit = tokens, limit
	l.next = (l.next + 1) % rememberedAnswers
}

// Guess returns the length of an answer that has so many tokens and goes on. It is the mean of the longer answers that had a
// similar limit, or else twice its length.
func (l *Lengths) Guess(tokens, limit int) int {
	sum, count := 0, 0
	for _, answer := range &l.latest {
		if answer.tokens > tokens && answer.limit <= 2*limit && limit <= 2*answer.limit {
			sum, count = sum+answer.tokens, count+1
		}
	}
	if count == 0 {
		return min(limit, max(firstGuess, 2*tokens))
	}
	return min(limit, sum/count)
}
