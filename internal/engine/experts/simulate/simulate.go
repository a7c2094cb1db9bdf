// Package simulate replays a routing trace against caches of several sizes and
// policies. docs/expert-tools.md defines each scope, policy and field.
package simulate

import (
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"gonum.org/v1/gonum/stat"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/trace"
)

const (
	Global = "global" // one for all layers and requests, like the live cache
	Layer  = "layer"  // one for each layer, and anew for each request
)

// Optimal is Belady's policy, which knows the future and so exists only here.
const Optimal = "optimal"

const (
	gib           = 1 << 30
	maxListLength = 100
)

// Config holds the flags of 'sluice experts simulate'.
type Config struct {
	Fractions []float64
	Policies  []string
	Scope     string
	RoundRows int
	ExpertMiB float64   // 0 takes the trace's sizes
	LinkGiBps []float64 // the slowest decides
	Adapt     policy.Adaptation
}

func DefaultConfig() Config {
	return Config{
		Fractions: []float64{0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9},
		Policies:  []string{policy.Static, policy.LRU, policy.Adaptive, policy.Default, Optimal},
		Scope:     Global, RoundRows: 1, LinkGiBps: []float64{3}, Adapt: policy.DefaultAdaptation(),
	}
}

// Validate names the first flag that is out of range.
func (c Config) Validate() error {
	within := func(low, high float64, values ...float64) bool {
		outside := func(v float64) bool { return !(v >= low && v <= high) }
		return len(values) > 0 && len(values) <= maxListLength && !slices.ContainsFunc(values, outside)
	}
	known := DefaultConfig().Policies
	unknown := slices.IndexFunc(c.Policies, func(name string) bool { return !slices.Contains(known, name) })
	switch {
	case !within(0, 1, c.Fractions...):
		return fmt.Errorf("--fractions takes 1 to %d numbers from 0 to 1, such as 0.25,0.5", maxListLength)
	case unknown >= 0:
		return fmt.Errorf("--policies: there is no policy %q; use some of %s", c.Policies[unknown], strings.Join(known, ", "))
	case len(c.Policies) == 0 || len(c.Policies) > maxListLength:
		return fmt.Errorf("--policies takes some of %s", strings.Join(known, ", "))
	case c.Scope != Global && c.Scope != Layer:
		return fmt.Errorf("--scope must be %s or %s", Global, Layer)
	case c.RoundRows < 1:
		return errors.New("--round-rows must be at least 1")
	case !within(0, 1<<16, c.ExpertMiB):
		return errors.New("--expert-mib must be a size of at most 65536")
	case !within(1e-6, 1e6, c.LinkGiBps...):
		return fmt.Errorf("--link-gbps takes 1 to %d speeds from 0.000001 to 1000000", maxListLength)
	case c.Adapt.Every < 1:
		return errors.New("--adapt-every must be at least 1")
	case c.Adapt.Swaps < 0:
		return errors.New("--adapt-swaps must not be negative")
	case !within(0, 1, c.Adapt.Decay):
		return errors.New("--decay must be from 0 to 1")
	}
	return nil
}

// Row is the outcome for one size and policy.
type Row struct {
	Fraction    float64 `json:"fraction"`
	Policy      string  `json:"policy"`
	HitRate     float64 `json:"hit_rate"`
	MissesMean  float64 `json:"miss_experts_per_round_mean"`
	MissesP90   float64 `json:"miss_experts_per_round_p90"`
	ExtraMSMean float64 `json:"extra_ms_slowest_link_mean"`
	ExtraMSP90  float64 `json:"extra_ms_slowest_link_p90"`
	FreedGiB    float64 `json:"freed_gib"`
}

// Run returns a row for each fraction and, within it, each policy.
func Run(ctx context.Context, t *trace.Trace, c Config) ([]Row, error) {
	if err := c.Validate(); err != nil {
		return nil, err
	}
	s := &simulation{Trace: t, Config: c}
	if err := s.prepare(); err != nil {
		return nil, err
	}
	rows := make([]Row, len(c.Fractions)*len(c.Policies))
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(runtime.GOMAXPROCS(0))
	for i := range rows {
		group.Go(func() (err error) {
			rows[i], err = s.row(ctx, c.Fractions[i/len(c.Policies)], c.Policies[i%len(c.Policies)])
			return err
		})
	}
	return rows, group.Wait()
}

// simulation is what all rows share.
type simulation struct {
	*trace.Trace
	Config
	expertBytes []float64       // by layer
	runs        [][]trace.Token // decode tokens in whole rounds; each run gets a cache of its own
	uses        []float64       // by key, in the whole trace
}

func (s *simulation) prepare() error {
	switch {
	case s.ExpertMiB > 0:
		s.expertBytes = slices.Repeat([]float64{s.ExpertMiB * (1 << 20)}, s.Layers)
	case len(s.ExpertBytes) == 0:
		return errors.New("the trace has no expert_bytes: give --expert-mib")
	default:
		for _, bytes := range s.ExpertBytes {
			s.expertBytes = append(s.expertBytes, float64(bytes))
		}
	}
	runs := make([][]trace.Token, len(s.Requests))
	s.uses = make([]float64, s.Layers*s.Experts)
	for _, token := range s.Tokens {
		for _, key := range token.Keys {
			s.uses[key]++
		}
		if token.Decode && s.Scope == Layer {
			runs[token.Request] = append(runs[token.Request], token)
		} else if token.Decode {
			runs[0] = append(runs[0], token)
		}
	}
	for _, run := range runs {
		if whole := len(run) / s.RoundRows * s.RoundRows; whole > 0 {
			s.runs = append(s.runs, run[:whole])
		}
	}
	looksUp := func(token trace.Token) bool { return len(token.Keys) > 0 }
	if !slices.ContainsFunc(s.runs, func(run []trace.Token) bool { return slices.ContainsFunc(run, looksUp) }) {
		return fmt.Errorf("the trace has no whole round of %d decode tokens: record longer answers, or lower --round-rows",
			s.RoundRows)
	}
	return nil
}

func (s *simulation) row(ctx context.Context, fraction float64, name string) (Row, error) {
	span := s.Experts // the keys that share one set of slots
	if s.Scope == Global {
		span *= s.Layers
	}
	slots := int(math.Round(fraction * float64(span)))
	var total tally
	for _, run := range s.runs {
		r := s.newReplay(run, name, span, slots)
		for round := range slices.Chunk(run, s.RoundRows) {
			if err := ctx.Err(); err != nil {
				return Row{}, err
			}
			r.play(round, &total)
		}
	}
	msPerByte := 1e3 / (slices.Min(s.LinkGiBps) * gib)
	return Row{
		Fraction: fraction, Policy: name, HitRate: float64(total.hits) / float64(total.lookups),
		MissesMean: mean(total.misses), MissesP90: p90(total.misses),
		ExtraMSMean: mean(total.missedBytes) * msPerByte, ExtraMSP90: p90(total.missedBytes) * msPerByte,
		FreedGiB: mean(s.expertBytes) * float64((span-slots)*(len(s.uses)/span)) / gib,
	}, nil
}

func mean(values []float64) float64 { return stat.Mean(values, nil) }

// p90 interpolates between the nearest ranks, as NumPy does by default.
func p90(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	rank, fraction := math.Modf(0.9 * float64(len(sorted)-1))
	low, high := sorted[int(rank)], sorted[min(int(rank)+1, len(sorted)-1)]
	return low + fraction*(high-low)
}
