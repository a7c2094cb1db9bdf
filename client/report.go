package client

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Report is the figures of a pass. It prints as a table, and encoding/json writes it as JSON.
// Tokens and times are of the streams that succeeded, and rates are over the whole pass.
type Report struct {
	Pass       string  `json:"pass"` // prefill, modify, decode or score
	Streams    int     `json:"streams"`
	DurationMS float64 `json:"duration_ms"`

	// InputTokens are those of the prompts or the continuations, or those that an edit has left.
	InputTokens          int     `json:"input_tokens,omitempty"`
	InputTokensPerSecond float64 `json:"input_tokens_per_s,omitempty"`
	// TimeToFirstTokenMS is Prefill's, as a mean over the streams.
	TimeToFirstTokenMS float64 `json:"ttft_ms,omitempty"`

	// These are Decode's. TimePerTokenMS is the time of all streams' jobs over all their tokens.
	OutputTokens          int     `json:"output_tokens,omitempty"`
	OutputTokensPerSecond float64 `json:"output_tokens_per_s,omitempty"`
	TimePerTokenMS        float64 `json:"time_per_token_ms,omitempty"`

	// Perplexity is Score's, over all its tokens.
	Perplexity float64 `json:"perplexity,omitempty"`

	// Failed has the error of each stream that failed, by id.
	Failed map[string]*Error `json:"failed,omitempty"`
}

func newReport(pass string, streams []*stream, duration time.Duration) Report {
	r := Report{Pass: pass, Streams: len(streams), Failed: map[string]*Error{}}
	if len(streams) == 0 {
		return r
	}
	var firstTokenMS, totalMS, loss float64
	for _, s := range streams {
		last := s.Last
		switch {
		case last.Error != nil:
			r.Failed[s.ID] = last.Error
		case pass == wire.PassModify:
			r.InputTokens += s.Positions
		case pass == wire.PassPrefill:
			r.InputTokens, firstTokenMS = r.InputTokens+s.Positions, firstTokenMS+last.Stats.E2E.TTFTMS
		case pass == wire.PassDecode:
			r.OutputTokens, totalMS = r.OutputTokens+len(last.Tokens), totalMS+last.Stats.E2E.TotalMS
		default:
			r.InputTokens += len(last.Logprobs)
			for _, logprob := range last.Logprobs {
				loss -= float64(logprob.Logprob)
			}
		}
	}
	r.DurationMS = metrics.Milliseconds(duration)
	r.InputTokensPerSecond = ratio(float64(r.InputTokens), duration.Seconds())
	r.OutputTokensPerSecond = ratio(float64(r.OutputTokens), duration.Seconds())
	r.TimeToFirstTokenMS = ratio(firstTokenMS, float64(len(streams)-len(r.Failed)))
	r.TimePerTokenMS = ratio(totalMS, float64(r.OutputTokens))
	if pass == wire.PassScore && r.InputTokens > 0 {
		r.Perplexity = min(math.Exp(loss/float64(r.InputTokens)), math.MaxFloat64) // JSON has no infinity
	}
	return r
}

func ratio(a, b float64) float64 {
	if b == 0 {
		return 0
	}
	return a / b
}

// String returns a table of the figures that the pass has, and a line for each stream that failed.
func (r Report) String() string {
	names := []string{"pass", "streams", "duration ms"}
	values := []string{r.Pass, fmt.Sprint(r.Streams), fmt.Sprintf("%.1f", r.DurationMS)}
	add := func(name, format string, value float64) {
		if value != 0 {
			names, values = append(names, name), append(values, fmt.Sprintf(format, value))
		}
	}
	add("input tokens", "%.0f", float64(r.InputTokens))
	add("input tokens/s", "%.1f", r.InputTokensPerSecond)
	add("first token ms", "%.1f", r.TimeToFirstTokenMS)
	add("output tokens", "%.0f", float64(r.OutputTokens))
	add("output tokens/s", "%.1f", r.OutputTokensPerSecond)
	add("ms/token", "%.2f", r.TimePerTokenMS)
	add("perplexity", "%.3f", r.Perplexity)

	var text strings.Builder
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "%s\n%s", strings.Join(names, "\t"), strings.Join(values, "\t"))
	_ = table.Flush() // a Builder cannot fail
	for _, id := range slices.Sorted(maps.Keys(r.Failed)) {
		fmt.Fprintf(&text, "\nstream %q failed: %v", id, r.Failed[id])
	}
	return text.String()
}
