package bench

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// steady is a pipeline of known speed, on synctest's clock: 1 ms for a prompt token, 20 ms for
// each new token after the first, and at most 11 of those. It makes two tokens of a word.
func steady(prompts *sync.Map) func(context.Context, client.Job, func(client.Delta) error) client.Result {
	return func(_ context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		if _, seen := prompts.LoadOrStore(fmt.Sprint(job.Prompt), true); seen || !job.IgnoreEOS {
			return protocol.Failure("", errors.New("a prompt came twice, or may end early"))
		}
		result := client.Result{Usage: &client.Usage{PromptTokens: len(job.Prompt.Tokens) + 2*len(strings.Fields(job.Prompt.Text))}}
		pause := time.Duration(result.Usage.PromptTokens) * time.Millisecond
		for range min(*job.MaxTokens, 11) {
			time.Sleep(pause)
			pause = 20 * time.Millisecond
			token := int32(len(fmt.Sprint(job.Prompt)))
			result.Tokens = append(result.Tokens, token)
			_ = onDelta(client.Delta{Tokens: []int32{token}})
		}
		return result
	}
}

func encodeBytes(text string) (ids []int32) { return []int32(text) }

func measure(t *testing.T, config Config) (rows []Row) {
	synctest.Test(t, func(t *testing.T) {
		config.Run, config.Repeats, config.Warmup = steady(&sync.Map{}), 3, true
		if err := Measure(t.Context(), config, func(row Row) error {
			rows = append(rows, row)
			return nil
		}); err != nil {
			t.Fatal(err)
		}
	})
	return rows
}

func TestFiguresOfAPipelineOfKnownSpeed(t *testing.T) {
	for _, encode := range []func(string) []int32{encodeBytes, nil} {
		row := measure(t, Config{Encode: encode, PromptTokens: 100, Tokens: 11, Concurrency: []int{1, 4}})[1]
		for name, pair := range map[string][2]float64{
			"prompt": {row.PromptTokens, 100}, "tokens": {row.Tokens, 11}, "prefill": {*row.Prefill, 4000},
			"decode": {*row.Decode, 200}, "a stream": {*row.DecodePerStream, 50},
			"first token": {*row.FirstTokenP99, 100}, "gap": {*row.GapP50, 20},
		} {
			if math.Abs(pair[0]-pair[1]) > 1e-6 {
				t.Errorf("%s is %v, want %v", name, pair[0], pair[1])
			}
		}
	}
}

func TestTheHashFollowsTheOutput(t *testing.T) {
	hash := func(seed int) string {
		return measure(t, Config{Encode: encodeBytes, PromptTokens: 50, Tokens: 2, Concurrency: []int{2}, Seed: seed})[0].OutputHash
	}
	if first, again, other := hash(1), hash(1), hash(2); first != again || first == other {
		t.Errorf("seeds 1, 1 and 2 gave %s, %s and %s", first, again, other)
	}
}

func TestAShortCountIsReported(t *testing.T) {
	var log strings.Builder
	row := measure(t, Config{PromptTokens: 20, Tokens: 50, Concurrency: []int{1}, Log: slog.New(slog.NewTextHandler(&log, nil))})[0]
	if row.ShortStreams != 3 || row.Tokens != 11 || !strings.Contains(log.String(), "ended early") {
		t.Errorf("got %+v, and the log %q", row, log.String())
	}
}

func TestOneTokenHasNoDecodeSpeed(t *testing.T) {
	rows := measure(t, Config{PromptTokens: 20, Tokens: 1, Concurrency: []int{2}})
	var table strings.Builder
	if err := WriteTable(&table, rows); err != nil || rows[0].Decode != nil || strings.Contains(table.String(), "decode") {
		t.Errorf("got %v and\n%s", err, table.String())
	}
}

func TestQuantileInterpolates(t *testing.T) {
	if got := *quantile([]float64{4, 1, 2, 3}, 0.5); got != 2.5 {
		t.Errorf("the median is %v", got)
	}
}

func TestMeasuringWaitsForTheExpertCache(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start, run := time.Now(), steady(&sync.Map{})
		isWarming := func() bool { return time.Since(start) < time.Minute }
		stats := StatsFunc(func(context.Context) (metrics.Summary, error) {
			if time.Since(start) < 2*time.Second { // before the first heartbeat
				return metrics.Summary{}, nil
			}
			return metrics.Summary{Workers: []metrics.Worker{{}, {Engine: &metrics.Engine{ExpertCache: &metrics.ExpertCache{Warming: isWarming()}}}}}, nil
		})
		config := Config{Warming: stats.Warming, Encode: encodeBytes, PromptTokens: 20, Tokens: 2, Concurrency: []int{1}, Repeats: 1}
		config.Run = func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
			if isWarming() {
				return protocol.Failure(job.ID, errors.New("a job was measured while the cache was filling"))
			}
			return run(ctx, job, onDelta)
		}
		if err := Measure(t.Context(), config, func(Row) error { return nil }); err != nil {
			t.Error(err)
		}
	})
}
