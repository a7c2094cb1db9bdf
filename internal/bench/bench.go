// Package bench measures a pipeline as its client sees it: by when each streamed token arrives.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/console"
	"github.com/sluice/sluice/internal/wire"
)

// Config says what to measure, and on which pipeline.
type Config struct {
	Run console.RunFunc
	// Encode is the model's tokenizer. Without it, prompts have only about PromptTokens.
	Encode func(text string) []int32
	// PeakMemory returns the most bytes that the pipeline has held. It is nil for a remote one.
	PeakMemory func() (bytes int64, ok bool)

	PromptTokens, Tokens int   // of each stream
	Concurrency          []int // one Row for each
	Repeats              int
	Warmup               bool // run one job first, and do not count it
	Seed                 int  // chooses prompts and samples
	Log                  *slog.Logger
}

type bench struct {
	Config
	tokensPerWord float64
}

// Measure runs the sweep, and hands over each row as soon as it is known.
func Measure(ctx context.Context, config Config, emit func(Row) error) error {
	b := &bench{Config: config}
	b.Log = cmp.Or(b.Log, slog.New(slog.DiscardHandler))
	if b.Encode == nil {
		if err := b.calibrate(ctx); err != nil {
			return err
		}
	}
	if b.Warmup {
		if _, err := b.stream(ctx, b.job(0, min(b.PromptTokens, 64), min(b.Tokens, 16))); err != nil {
			return err
		}
	}
	number := 0
	for _, streams := range b.Concurrency {
		rounds := make([]round, b.Repeats)
		for i := range rounds {
			jobs := make([]wire.Job, streams)
			for j := range jobs {
				number++
				jobs[j] = b.job(number, b.PromptTokens, b.Tokens)
			}
			var err error
			if rounds[i], err = b.round(ctx, jobs); err != nil {
				return err
			}
		}
		row := summarize(rounds, b.Tokens)
		if row.ShortStreams > 0 {
			b.Log.Warn("streams ended early, so these figures cover fewer tokens than asked; is the context too short?",
				"streams", row.ShortStreams, "asked", b.Tokens, "mean", row.Tokens)
		}
		if b.PeakMemory != nil {
			row.PeakMemoryBytes, _ = b.PeakMemory()
		}
		if err := emit(row); err != nil {
			return err
		}
	}
	return nil
}

// calibrate asks the pipeline how many tokens it makes of a word.
func (b *bench) calibrate(ctx context.Context) error {
	n := min(max(b.PromptTokens/4, 8), 128)
	one := 1
	s, err := b.stream(ctx, wire.Job{Prompt: wire.Prompt{Text: words(-1, n)}, Raw: true, MaxTokens: &one, IgnoreEOS: true, Stream: true})
	if err == nil {
		b.tokensPerWord = max(1, float64(s.result.Usage.PromptTokens)/float64(n))
	}
	return err
}

// job samples, because greedy text soon loops, and a loop needs fewer experts than real text.
func (b *bench) job(number, promptTokens, tokens int) wire.Job {
	number += b.Seed * 1_000_000
	seed, temperature := int64(number), 1.0
	return wire.Job{
		Prompt: b.prompt(number, promptTokens), Raw: true, MaxTokens: &tokens, IgnoreEOS: true,
		Seed: &seed, Temperature: &temperature, Stream: true,
	}
}

// round is streams that were sent at the same time.
type round []stream

// stream is one job as its client saw it.
type stream struct {
	sent     time.Time
	arrivals []time.Time // of each token
	result   wire.Result
}

func (b *bench) round(ctx context.Context, jobs []wire.Job) (round, error) {
	streams := make(round, len(jobs))
	group, ctx := errgroup.WithContext(ctx)
	for i, job := range jobs {
		group.Go(func() (err error) {
			streams[i], err = b.stream(ctx, job)
			return err
		})
	}
	return streams, group.Wait()
}

func (b *bench) stream(ctx context.Context, job wire.Job) (stream, error) {
	s := stream{arrivals: make([]time.Time, 0, min(*job.MaxTokens, 1<<12)), sent: time.Now()}
	s.result = b.Run(ctx, job, func(delta wire.Delta) error {
		now := time.Now()
		for range delta.Tokens {
			s.arrivals = append(s.arrivals, now)
		}
		return nil
	})
	if err := cmp.Or(ctx.Err(), s.result.Err()); err != nil {
		return s, err
	}
	if len(s.arrivals) == 0 || s.result.Usage == nil {
		return s, fmt.Errorf("job %s streamed no tokens: the pipeline must end in a stage that streams a model's tokens", s.result.ID)
	}
	return s, nil
}
