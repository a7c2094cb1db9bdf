package draft

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

func tokensOf(guesses []Guess) (text string) {
	for _, g := range guesses {
		text += string(g.Token)
	}
	return text
}

func sure(text string, chance float32) (guesses []Guess) {
	for _, token := range text {
		guesses = append(guesses, Guess{token, chance})
	}
	return guesses
}

func TestLookupCopiesWhatFollowedTheLongestAndLatestMatch(t *testing.T) {
	for text, want := range map[string]string{
		"a":                       "",
		"abc":                     "",
		"ab1 zb2 ab":              "1 zb2 ab1 zb2 a",
		"ab1 ab2 ab":              "2 ab2 ab2 ab2 a",
		"aa":                      "aaaaaaaaaaaaaaa",
		"X the quick brown fox.X": " the quick brow",
	} {
		if got := tokensOf(new(Lookup).Guess(nil, []int32(text))); got != want {
			t.Errorf("after %q the guesses are %q, want %q", text, got, want)
		}
	}
}

func TestLookupGoesOnCopyingAfterAnEdit(t *testing.T) {
	tokens := []int32("let count = 1; let other = 2; |let count = 7;")
	var l Lookup
	var guesses []Guess
	for length := range tokens {
		guesses = l.Guess(guesses[:0], tokens[:length+1])
	}
	if got, want := tokensOf(guesses), " let other = 2;"; got != want {
		t.Errorf("the guesses are %q, want %q", got, want)
	}
}

func TestLookupLearnsWhetherMatchesGoOn(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 1))
	noise := make([]int32, 600)
	for i := range noise {
		noise[i] = random.Int32N(4)
	}
	expectedAtEnd := func(tokens []int32) float32 {
		var l Lookup
		var guesses []Guess
		for length := range tokens {
			guesses = l.Guess(guesses[:0], tokens[:length+1])
		}
		return Expected(guesses)
	}
	if inNoise, inCopy := expectedAtEnd(noise), expectedAtEnd(slices.Concat(noise, noise[:200])); inNoise > 0.7 || inCopy < 13 {
		t.Errorf("%.1f guesses are expected to be right in noise, and %.1f in a copy", inNoise, inCopy)
	}
}

func TestLookupSurvivesEditedSequences(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 1))
	var l Lookup
	tokens := []int32{0}
	for range 5000 {
		if random.IntN(50) == 0 {
			tokens = tokens[:1+random.IntN(len(tokens))]
		}
		for range random.IntN(4) {
			tokens = append(tokens, random.Int32N(40)/39)
		}
		for _, g := range l.Guess(nil, tokens) {
			if !slices.Contains(tokens, g.Token) || !(0 < g.Chance && g.Chance <= 1) {
				t.Fatalf("after %v there is the guess %v", tokens, g)
			}
		}
	}
}

func TestJoinKeepsAgreementAndThenTheBetterRun(t *testing.T) {
	got := Join(sure("abcdef", 0.3), sure("abx", 0.9))
	if want := sure("abx", 0.9); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	got = Join(sure("abcd", 0.6), sure("ab", 0.9))
	if want := append(sure("ab", 0.9), sure("cd", 0.6)...); !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// simulate returns the speed with drafts, as a multiple of that without. A step takes rows^exponent, give or take a third.
func simulate(sequences int, exponent float64, chance float32, replays bool) float64 {
	random, p := rand.New(rand.NewPCG(3, 1)), Planner{Replays: replays}
	offers := slices.Repeat([]Offer{{Guesses: slices.Repeat([]Guess{{Chance: chance}}, MaxDepth)}}, sequences)
	tokens, total, replayed := 0, 0.0, 0
	for range 2000 {
		p.Plan(offers, 200)
		rows := replayed
		replayed = 0
		for i := range offers {
			o, accepted := &offers[i], 0
			for accepted < o.Depth && random.Float32() < chance {
				accepted++
			}
			rows, tokens = rows+1+o.Depth, tokens+1+accepted
			if replays && accepted < o.Depth {
				replayed += accepted
			}
		}
		cost := math.Pow(float64(rows)/float64(sequences), exponent)
		total += cost
		p.Record(sequences, rows, time.Duration(cost*(1+(random.Float64()-0.5)*2/3)*1e6))
	}
	return float64(tokens) / float64(sequences) / total
}

func TestPlannerComesCloseToTheBestDepth(t *testing.T) {
	for _, sequences := range []int{1, 8} {
		for _, exponent := range []float64{0.1, 0.6, 0.9, 1, 1.2} {
			for _, chance := range []float32{0.1, 0.5, 0.8, 0.97} {
				best, tokens := 1.0, 1.0
				for depth := 1.0; depth <= MaxDepth; depth++ {
					tokens += math.Pow(float64(chance), depth)
					best = max(best, tokens/math.Pow(1+depth, exponent))
				}
				got, replayed := simulate(sequences, exponent, chance, false), simulate(sequences, exponent, chance, true)
				if got < max(0.95, 0.75*best) || replayed < 0.95 {
					t.Errorf("%d sequences, exponent %v, chance %v: %.2f times as fast, or %.2f with replays; the best is %.2f",
						sequences, exponent, chance, got, replayed, best)
				}
			}
		}
	}
}

func TestOneSequenceDoesNotGainAtTheCostOfABatch(t *testing.T) {
	depth := func(others, room int) int {
		offers := make([]Offer, 1+others)
		offers[0].Guesses = sure("abcdefghijklmno", 0.98)
		new(Planner).Plan(offers, room)
		return offers[0].Depth
	}
	if alone, cramped, inBatch := depth(0, 100), depth(0, 3), depth(31, 100); alone != MaxDepth || cramped != 3 || inBatch > 1 {
		t.Errorf("the depth is %d alone, %d with room for 3, and %d in a full batch", alone, cramped, inBatch)
	}
}

// simulateRing is simulate for groups of four whose steps all take as long as the slowest. The first drafting sequences have guesses.
// It returns the geometric mean of all speeds.
func simulateRing(groups, drafting int, exponent float64, chance float32) float64 {
	const size, rounds = 4, 400
	random, planners := rand.New(rand.NewPCG(3, 1)), []*Planner{}
	offers, tokens, total := make([]Offer, groups*size), make([]float64, groups*size), 0.0
	for i := range drafting {
		offers[i].Guesses = slices.Repeat([]Guess{{Chance: chance}}, MaxDepth)
	}
	for range rounds {
		slowest := 0.0
		for group := range groups {
			if group == len(planners) {
				planners = append(planners, &Planner{})
			}
			planners[group].Plan(offers[group*size:][:size], 200, slices.Concat(planners[:group], planners[group+1:])...)
			rows := 0
			for i := group * size; i < (group+1)*size; i++ {
				accepted := 0
				for accepted < offers[i].Depth && random.Float32() < chance {
					accepted++
				}
				rows, tokens[i] = rows+1+offers[i].Depth, tokens[i]+1+float64(accepted)
			}
			cost := math.Pow(float64(rows)/size, exponent)
			slowest = max(slowest, cost)
			planners[group].Record(size, rows, time.Duration(cost*(0.9+0.2*random.Float64())*1e6))
		}
		total += slowest
	}
	mean := 1.0
	for _, count := range tokens {
		mean *= math.Pow(count/total, 1/float64(len(tokens)))
	}
	return mean
}

func TestGroupsOfARingDraftTogetherOrSpareEachOther(t *testing.T) {
	for _, groups := range []int{2, 4} {
		for _, exponent := range []float64{0.1, 0.4, 0.6, 0.9} {
			for _, chance := range []float32{0.5, 0.8, 0.97} {
				for _, drafting := range []int{1, 4} {
					if got := simulateRing(groups, drafting, exponent, chance); got < 0.97 {
						t.Errorf("%d groups, exponent %v, chance %v: %d sequences with drafts leave all %.2f times as fast",
							groups, exponent, chance, drafting, got)
					}
				}
				if got, alone := simulateRing(groups, 4*groups, exponent, chance), simulateRing(1, 4, exponent, chance); got < 0.93*alone {
					t.Errorf("%d groups, exponent %v, chance %v: %.2f times as fast, and one group %.2f", groups, exponent, chance, got, alone)
				}
			}
		}
	}
}
