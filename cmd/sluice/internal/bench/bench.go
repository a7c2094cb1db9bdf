// Package bench measures a pipeline as its client sees it: by when each streamed token arrives.
package bench

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
)

// Config says what to measure, and on which pipeline.
type Config struct {
	Run console.RunFunc
	// Encode is the model's tokenizer. Without it, prompts have only about PromptTokens.
	Encode func(text string) []int32
	// PeakMemory returns the most bytes that the pipeline has held. It is nil for a remote one.
	PeakMemory func() (bytes int64, ok bool)
	// Stats returns the pipeline's summary, for what it says of GPUs. It may be nil.
	Stats StatsFunc
	// Warming reports whether an expert cache is still being filled. It may be nil.
	Warming func(context.Context) bool
	// ReportsCached reports whether results say how many tokens were cached. Nil means that they do.
	ReportsCached func() bool
	// Prompts, if there are any, are used in turn instead of made-up ones.
	Prompts []client.Job
	Greedy  bool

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
	b := &bench{Config: config, tokensPerWord: 1}
	b.Log = cmp.Or(b.Log, slog.New(slog.DiscardHandler))
	if b.Encode == nil && b.Prompts == nil {
		if err := b.calibrate(ctx); err != nil {
			return err
		}
	}
	if b.Warmup {
		if _, err := b.stream(ctx, b.job(0, min(b.PromptTokens, 64), min(b.Tokens, 16))); err != nil {
			return err
		}
	}
	if err := b.awaitWarm(ctx); err != nil {
		return err
	}
	number := 0
	for _, streams := range b.Concurrency {
		rounds := make([]round, b.Repeats)
		for i := range rounds {
			jobs := make([]client.Job, streams)
			for j := range jobs {
				number++
				jobs[j] = b.job(number, b.PromptTokens, b.Tokens)
			}
			measured, err := b.round(ctx, jobs)
			if err != nil {
				return err
			}
			rounds[i] = measured
		}
		row := summarize(rounds, b.Tokens)
		if b.ReportsCached != nil && !b.ReportsCached() {
			row.CachedTokens = nil
		}
		if row.ShortStreams > 0 {
			b.Log.Warn("streams ended early, so these figures cover fewer tokens than asked; is the context too short?",
				"streams", row.ShortStreams, "asked", b.Tokens, "mean", row.Tokens)
		}
		if b.PeakMemory != nil {
			row.PeakMemoryBytes, _ = b.PeakMemory()
		}
		if b.Stats != nil {
			workers, err := b.Stats.workers(ctx)
			if err != nil {
				b.Log.Warn("no worker described its engine, so nothing is known of GPUs", "error", err)
			}
			row.addGPUs(workers)
		}
		if err := emit(row); err != nil {
			return err
		}
	}
	return nil
}

// awaitWarm waits out the filling of the expert cache, whose reads would take cores and disk from the first rounds.
func (b *bench) awaitWarm(ctx context.Context) error {
	if b.Warming == nil || !b.Warming(ctx) {
		return nil
	}
	b.Log.Info("waiting for the expert cache to fill")
	for ctx.Err() == nil && b.Warming(ctx) {
		time.Sleep(pollInterval)
	}
	return ctx.Err()
}

// calibrate asks the pipeline how many tokens it makes of a word.
func (b *bench) calibrate(ctx context.Context) error {
	n := min(max(b.PromptTokens/4, 8), 128)
	job := client.Job{Prompt: client.Prompt{Text: words(-1, n)}, Raw: true, MaxTokens: new(1), IgnoreEOS: true, Stream: true}
	s, err := b.stream(ctx, job)
	if err == nil {
		b.tokensPerWord = max(1, float64(s.result.Usage.PromptTokens)/float64(n))
	}
	return err
}

// job samples unless told otherwise, because greedy text soon loops, and a loop needs fewer experts than real text.
// Number 0 is the warm-up, which must not put a measured prompt in the prefix cache.
func (b *bench) job(number, promptTokens, tokens int) client.Job {
	seed := number + b.Seed*1_000_000
	var job client.Job
	if number > 0 && b.Prompts != nil {
		job = b.Prompts[(number-1)%len(b.Prompts)]
	} else {
		job = client.Job{Prompt: b.prompt(seed, promptTokens), Raw: true}
	}
	job.ID, job.MaxTokens, job.IgnoreEOS, job.Seed, job.Stream = "", &tokens, true, new(int64(seed)), true
	if b.Greedy {
		job.Temperature = new(0.0)
	}
	return job
}

// round is streams that were sent at the same time.
type round []stream

// stream is one job as its client saw it.
type stream struct {
	sent     time.Time
	arrivals []time.Time // of each token
	result   client.Result
}

func (b *bench) round(ctx context.Context, jobs []client.Job) (round, error) {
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

func (b *bench) stream(ctx context.Context, job client.Job) (stream, error) {
	s := stream{arrivals: make([]time.Time, 0, min(*job.MaxTokens, 1<<12)), sent: time.Now()}
	var pieces []time.Time // of text that came without its tokens
	s.result = b.Run(ctx, job, func(delta client.Delta) error {
		now := time.Now()
		if len(delta.Tokens) == 0 {
			pieces = append(pieces, now)
		}
		for range delta.Tokens {
			s.arrivals = append(s.arrivals, now)
		}
		return nil
	})
	if err := cmp.Or(ctx.Err(), s.result.Err()); err != nil {
		return s, err
	}
	if usage := s.result.Usage; len(s.arrivals) == 0 && len(pieces) > 0 && usage != nil {
		// A piece may hold several tokens. Those that the server counted are spread evenly over the pieces.
		for i := range min(usage.CompletionTokens, *job.MaxTokens) {
			s.arrivals = append(s.arrivals, pieces[i*len(pieces)/min(usage.CompletionTokens, *job.MaxTokens)])
		}
	}
	if len(s.arrivals) == 0 || s.result.Usage == nil {
		return s, fmt.Errorf("job %s streamed no tokens: the pipeline must end in a stage that streams a model's tokens", s.result.ID)
	}
	return s, nil
}
