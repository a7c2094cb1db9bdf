package engine

import (
	"context"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/engine/kv"
)

// A caller who knows all of a prompt but a PIN guesses it digit by digit. A right digit must look like a wrong one.
func TestAGuessCannotSpellOutAPIN(t *testing.T) {
	const digits = 4 // of which the guesser tries each
	known, pin, rest := randomTokens(1, kv.PagePositions+20), []int32{2, 0, 3}, randomTokens(2, 9)
	secret := slices.Concat(known, pin, rest)
	victims := map[string]func(t *testing.T, e *Engine){
		"a short answer":          func(t *testing.T, e *Engine) { generateAlone(t, e, secret, 2) },
		"an answer past the page": func(t *testing.T, e *Engine) { generateAlone(t, e, secret, 40) },
		"cancelled after a chunk that ends with the first digit": func(t *testing.T, e *Engine) {
			s := e.NewSequence()
			defer s.Release()
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			if _, err := s.Score(ctx, secret, len(known), func(int, []float32) { cancel() }); err == nil {
				t.Error("the cancelled call succeeded")
			}
		},
	}
	eachKindOfModel(t, func(t *testing.T, path string, _ *Engine) {
		for name, victim := range victims {
			for place := range pin {
				e := open(t, path, Config{Threads: 1, PrefillChunk: len(known) + 1, Prefix: PrefixOptions{IdleBytes: 1 << 28}})
				victim(t, e)
				var seen [digits][]int64
				for digit := range int32(digits) {
					guess := slices.Concat(known, pin[:place], []int32{digit})
					// It goes on after the digit, stops at it, and then looks at the mark that it left.
					for _, prompt := range [][]int32{slices.Concat(guess, []int32{200}), guess, guess,
						slices.Concat(guess, []int32{201})} {
						idleBefore := e.Snapshot().KVIdleBytes
						cached, _ := cachedAndLogits(t, e, prompt)
						seen[digit] = append(seen[digit], int64(cached), e.Snapshot().KVIdleBytes-idleBefore)
					}
				}
				if right, wrong := seen[pin[place]], seen[1]; !slices.Equal(right, wrong) || right[0] != kv.PagePositions {
					t.Errorf("%s: at place %d, the right digit shows %v, and a wrong one %v", name, place, right, wrong)
				}
			}
		}
	})
}

func TestWholeTurnsAreReused(t *testing.T) {
	path, cold := tinyMoE(t)
	for _, answerTokens := range []int{10, 60} { // within the prompt's last page, and past it
		e := open(t, path, Config{Threads: 1})
		s := e.NewSequence()
		generate(t, s, randomTokens(1, 100), answerTokens)
		all := s.Tokens()
		s.Release()
		after := func(tokens int) []int32 { return slices.Concat(all[:tokens], []int32{300, 301}) }
		wantResumed(t, e, cold, after(len(all)), len(all))
		wantResumed(t, e, cold, after(105), 100)
		wantResumed(t, e, cold, after(99), 64)
		wantResumed(t, e, cold, all[:100], 99)
	}
}
