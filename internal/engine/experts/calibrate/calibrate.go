// Package calibrate learns from a routing trace of a user's jobs: which experts
// they use, which go together, and how a prompt predicts them.
package calibrate

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

const (
	// MinJobs is the least that two classes can be learned from, and checked on.
	MinJobs    = 4
	maxJobs    = 2048 // Later ones are left out of the classifier.
	maxClasses = 16
	maxTerms   = 8192
	folds      = 4
)

// Counts returns the use counts of the trace's decode tokens.
func Counts(t *trace.Trace) *profile.Counts {
	counts := profile.NewCounts(t.Layers * t.Experts)
	for _, token := range t.Tokens {
		if token.Decode {
			for _, key := range token.Keys {
				counts.Uses[key]++
			}
			counts.AddTokens(1)
		}
	}
	return counts
}

// job is one example to learn from.
type job struct {
	terms          []int32   // the prompt's distinct tokens
	prefill, rates []float64 // uses per token, by key, in prefill and in decode
}

// Check tells how well each source predicts jobs that it has not learned from.
// A coverage is the share of a job's decode look-ups that falls on the quarter of
// all experts that the source rates highest, as a mean over the jobs.
type Check struct {
	Jobs    int `json:"jobs"`
	Classes int `json:"classes"`
	// Confident counts the jobs that the classifier named a class for. The others
	// fall back on the counts in ClassifierCoverage.
	Confident          int     `json:"confident_jobs"`
	ClassifierCoverage float64 `json:"classifier_coverage"`
	PrefillCoverage    float64 `json:"prefill_coverage"`
	CountsCoverage     float64 `json:"counts_coverage"`
}

// Classifier trains a classifier on the trace's jobs, and cross-validates it.
func Classifier(t *trace.Trace) (*profile.Classifier, Check, error) {
	var jobs []job
	for _, r := range t.Requests {
		if len(r.Prompt) > 0 && len(r.Decode) > 0 && len(jobs) < maxJobs {
			jobs = append(jobs, job{profile.Distinct(r.Prompt), t.Rates(r.Prefill), t.Rates(r.Decode)})
		}
	}
	if len(jobs) < MinJobs {
		return nil, Check{}, fmt.Errorf("a classifier needs at least %d jobs with prompt tokens and an answer, and there are %d",
			MinJobs, len(jobs))
	}
	classifier, check := train(jobs), Check{Jobs: len(jobs)}
	check.Classes = len(classifier.Classes)
	for fold := range folds {
		check.addFold(jobs, fold)
	}
	return classifier, check, nil
}

func (c *Check) addFold(jobs []job, fold int) {
	var seen, unseen []job
	for i, j := range jobs {
		if (i+i/folds)%folds == fold { // Not i alone, which would follow a file that cycles through topics.
			unseen = append(unseen, j)
		} else {
			seen = append(seen, j)
		}
	}
	classifier, counts := train(seen), meanRates(seen)
	for _, j := range unseen {
		coverage := func(rates []float64) (share float64) {
			for _, key := range policy.Ranked(rates)[:(len(rates)+3)/4] {
				share += j.rates[key]
			}
			return share / max(floats.Sum(j.rates), 1) / float64(len(jobs))
		}
		predicted := counts
		if class, confidence := classifier.Predict(j.terms); confidence >= profile.MinConfidence {
			predicted = classifier.Classes[class].Rates
			c.Confident++
		}
		c.ClassifierCoverage += coverage(predicted)
		c.PrefillCoverage += coverage(j.prefill)
		c.CountsCoverage += coverage(counts)
	}
}

func meanRates(jobs []job) []float64 {
	rates := make([]float64, len(jobs[0].rates))
	for _, j := range jobs {
		floats.Add(rates, j.rates)
	}
	for key := range rates {
		rates[key] /= float64(len(jobs))
	}
	return rates
}

// train groups jobs by the experts that their answers used, and then learns which tokens mark each group.
func train(jobs []job) *profile.Classifier {
	groups := groupJobs(jobs, min(int(math.Ceil(math.Sqrt(float64(len(jobs))/2))), maxClasses))
	c := &profile.Classifier{Terms: map[int32]profile.Term{}}
	prompts := map[int32]int{} // how many have each token
	for _, j := range jobs {
		for _, token := range j.terms {
			prompts[token]++
		}
	}
	commonest := slices.SortedFunc(maps.Keys(prompts), func(a, b int32) int { return cmp.Or(prompts[b]-prompts[a], int(a-b)) })
	commonest = commonest[:min(len(commonest), maxTerms)]
	for _, token := range commonest {
		idf := math.Log(float64(len(jobs)) / float64(prompts[token]))
		c.Terms[token] = profile.Term{IDF: idf, Weights: make([]float64, len(groups))}
	}
	for class, group := range groups {
		rates := meanRates(group)
		for key, rate := range rates {
			rates[key] = min(rate, 1) // In a loop, a token can use an expert several times.
		}
		c.Classes = append(c.Classes, profile.Class{Jobs: len(group), Rates: rates})
		for _, j := range group {
			for _, token := range j.terms {
				if term, kept := c.Terms[token]; kept {
					term.Weights[class] += term.IDF
				}
			}
		}
		length := 1e-9
		for _, token := range commonest {
			length = math.Hypot(length, c.Terms[token].Weights[class])
		}
		for _, term := range c.Terms {
			term.Weights[class] /= length
		}
	}
	return c
}

// groupJobs starts with one group, and keeps halving the most scattered one by
// k-means. Unlike a start from far-apart jobs, that spends no group on one odd job
// while a large one is still mixed.
func groupJobs(jobs []job, most int) [][]job {
	groups := [][]job{jobs}
	for len(groups) < most {
		scatter := make([]float64, len(groups))
		for i, group := range groups {
			centre := meanRates(group)
			for _, j := range group {
				distance := floats.Distance(j.rates, centre, 2)
				scatter[i] += distance * distance
			}
		}
		widest := floats.MaxIdx(scatter)
		a, b := halve(groups[widest])
		if len(a) == 0 || len(b) == 0 {
			break
		}
		groups[widest] = a
		groups = append(groups, b)
	}
	return groups
}

func halve(jobs []job) (a, b []job) {
	const rounds = 8
	centreA := meanRates(jobs)
	centreB := slices.MaxFunc(jobs, func(x, y job) int {
		return cmp.Compare(floats.Distance(x.rates, centreA, 2), floats.Distance(y.rates, centreA, 2))
	}).rates
	// Mirrored in the mean, the farthest job cuts the group through its middle.
	floats.Scale(2, centreA)
	floats.Sub(centreA, centreB)
	for range rounds {
		a, b = nil, nil
		for _, j := range jobs {
			if floats.Distance(j.rates, centreA, 2) <= floats.Distance(j.rates, centreB, 2) {
				a = append(a, j)
			} else {
				b = append(b, j)
			}
		}
		if len(a) == 0 || len(b) == 0 {
			break
		}
		centreA, centreB = meanRates(a), meanRates(b)
	}
	return a, b
}
