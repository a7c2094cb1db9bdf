package bench

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/jedib0t/go-pretty/v6/text"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/metrics"
)

// Row is the figures of one concurrency. Speeds are medians of the repeats. What could not be
// measured is nil.
type Row struct {
	Model        string  `json:"model,omitempty"`
	GPU          string  `json:"gpu,omitempty"`
	Backend      string  `json:"moe_backend,omitempty"` // that ran, so never auto
	Concurrency  int     `json:"concurrency"`
	Repeats      int     `json:"repeats"`
	PromptTokens float64 `json:"prompt_tokens"` // mean of a stream
	Tokens       float64 `json:"tokens"`        // mean of a stream
	// CachedTokens is the mean of a stream's prompt tokens that came from the prefix cache.
	CachedTokens *float64 `json:"cached_tokens,omitempty"`
	// AcceptedTokens is the mean of a stream's tokens that speculation guessed. It is nil if there were none, or the server does not say.
	AcceptedTokens *float64 `json:"accepted_tokens,omitempty"`

	Prefill         *float64 `json:"prefill_tokens_per_s,omitempty"`
	Decode          *float64 `json:"decode_tokens_per_s,omitempty"` // of all streams together
	DecodePerStream *float64 `json:"decode_tokens_per_s_per_stream,omitempty"`
	FirstTokenP50   *float64 `json:"ttft_ms_p50,omitempty"`
	FirstTokenP99   *float64 `json:"ttft_ms_p99,omitempty"`
	GapP50          *float64 `json:"gap_ms_p50,omitempty"`
	GapP99          *float64 `json:"gap_ms_p99,omitempty"`
	ExpertHitRate   *float64 `json:"expert_hit_rate,omitempty"`
	VRAMHitRate     *float64 `json:"vram_hit_rate,omitempty"`

	PeakMemoryBytes int64    `json:"peak_memory_bytes,omitempty"`
	VRAMBytes       int64    `json:"vram_bytes,omitempty"`
	ShortStreams    int      `json:"short_streams,omitempty"`
	Lossy           []string `json:"lossy,omitempty"`
	OutputHash      string   `json:"output_hash"`
}

func summarize(rounds []round, askedTokens int) Row {
	row := Row{Model: rounds[0][0].result.Model, Concurrency: len(rounds[0]), Repeats: len(rounds), CachedTokens: new(0.0)}
	var prefill, decode, perStream, firstTokens, gaps []float64
	for _, r := range rounds {
		prefill, decode = r.appendPrefillSpeed(prefill), r.appendDecodeSpeed(decode)
	}
	var accepted int
	var hits, lookups, vramHits, vramLookups int64
	hash, streams := xxh3.New(), slices.Concat(rounds...)
	for _, s := range streams {
		row.PromptTokens += float64(s.result.Usage.PromptTokens)
		*row.CachedTokens += float64(s.result.Usage.CachedTokens) / float64(len(streams))
		row.Tokens += float64(len(s.arrivals))
		if len(s.arrivals) < askedTokens {
			row.ShortStreams++
		}
		row.Lossy = append(row.Lossy, s.result.Lossy...)
		fmt.Fprintln(hash, s.result.Tokens)
		if s.result.Tokens == nil {
			fmt.Fprintln(hash, s.result.Text)
		}
		perStream = round{s}.appendDecodeSpeed(perStream)
		firstTokens = append(firstTokens, metrics.Milliseconds(s.arrivals[0].Sub(s.sent)))
		for i, at := range s.arrivals[1:] {
			gaps = append(gaps, metrics.Milliseconds(at.Sub(s.arrivals[i])))
		}
		accepted += s.acceptedTokens()
		if stats := s.result.Stats; stats != nil && stats.Experts != nil {
			hits += stats.Experts.Hits
			lookups += stats.Experts.Hits + stats.Experts.Misses
			if gpu := stats.Experts.GPU; gpu != nil {
				vramHits += gpu.VRAMHits
				vramLookups += gpu.VRAMHits + gpu.VRAMMisses
			}
		}
	}
	row.PromptTokens /= float64(len(streams))
	row.Tokens /= float64(len(streams))
	row.Prefill, row.Decode, row.DecodePerStream = quantile(prefill, 0.5), quantile(decode, 0.5), quantile(perStream, 0.5)
	row.FirstTokenP50, row.FirstTokenP99 = quantile(firstTokens, 0.5), quantile(firstTokens, 0.99)
	row.GapP50, row.GapP99 = quantile(gaps, 0.5), quantile(gaps, 0.99)
	if accepted > 0 {
		row.AcceptedTokens = new(float64(accepted) / float64(len(streams)))
	}
	if lookups > 0 {
		row.ExpertHitRate = new(float64(hits) / float64(lookups))
	}
	if vramLookups > 0 {
		row.VRAMHitRate = new(float64(vramHits) / float64(vramLookups))
	}
	slices.Sort(row.Lossy)
	row.Lossy = slices.Compact(row.Lossy)
	row.OutputHash = fmt.Sprintf("%016x", hash.Sum64())
	return row
}

func (s stream) acceptedTokens() (tokens int) {
	if s.result.Stats != nil {
		for _, stage := range s.result.Stats.Stages {
			tokens += stage.AcceptedTokens
		}
	}
	return tokens
}

// addGPUs adds what the workers hold on GPUs. If one has the tests' stand-in, it removes all that was timed.
func (r *Row) addGPUs(workers []metrics.Worker) {
	var names, backends []string
	for _, w := range workers {
		if w.Engine == nil || w.Engine.GPU == "" {
			continue
		}
		names, r.VRAMBytes = append(names, w.Engine.GPU), r.VRAMBytes+w.Engine.VRAMBytes
		if cache := w.Engine.ExpertCache; cache != nil && cache.VRAM != nil {
			backends = append(backends, cache.VRAM.Backend)
		}
	}
	r.GPU, r.Backend = joinDistinct(names), joinDistinct(backends)
	if r.fromStandIn() {
		r.Prefill, r.Decode, r.DecodePerStream = nil, nil, nil
		r.FirstTokenP50, r.FirstTokenP99, r.GapP50, r.GapP99 = nil, nil, nil, nil
	}
}

func (r *Row) fromStandIn() bool { return strings.Contains(r.GPU, driver.StandInName) }

func joinDistinct(words []string) string {
	slices.Sort(words)
	return strings.Join(slices.Compact(words), ", ")
}

// appendPrefillSpeed adds the prompt tokens that were computed, over the time from the first
// request until every stream has a token.
func (r round) appendPrefillSpeed(speeds []float64) []float64 {
	var tokens int
	var times []time.Time
	for _, s := range r {
		tokens += s.result.Usage.PromptTokens - s.result.Usage.CachedTokens
		times = append(times, s.sent, s.arrivals[0])
	}
	return appendSpeed(speeds, tokens, times)
}

// appendDecodeSpeed adds the tokens after each stream's first, over the time from the first token
// to the last. Tokens that arrived with the first were made before that time, and do not count.
func (r round) appendDecodeSpeed(speeds []float64) []float64 {
	var tokens int
	var times []time.Time
	for _, s := range r {
		if later := slices.IndexFunc(s.arrivals, s.arrivals[0].Before); later > 0 {
			tokens += len(s.arrivals) - later
		}
		times = append(times, s.arrivals[0], s.arrivals[len(s.arrivals)-1])
	}
	return appendSpeed(speeds, tokens, times)
}

func appendSpeed(speeds []float64, tokens int, times []time.Time) []float64 {
	span := slices.MaxFunc(times, time.Time.Compare).Sub(slices.MinFunc(times, time.Time.Compare))
	if tokens == 0 || span == 0 {
		return speeds
	}
	return append(speeds, float64(tokens)/span.Seconds())
}

// quantile interpolates between the two nearest values.
func quantile(values []float64, q float64) *float64 {
	if len(values) == 0 {
		return nil
	}
	slices.Sort(values)
	at := q * float64(len(values)-1)
	low := int(at)
	return new(values[low] + (at-float64(low))*(values[min(low+1, len(values)-1)]-values[low]))
}

// WriteTable prints rows for a person.
func WriteTable(out io.Writer, rows []Row) error {
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.Style().Format.Header = text.FormatDefault
	t.AppendHeader(table.Row{
		"back\nend", "streams", "prompt\ntokens", "cached\ntokens", "new\ntokens", "accepted\ndrafts",
		"prefill\ntok/s", "decode\ntok/s", "a stream\ntok/s",
		"first\ntoken ms", "gap ms\np50", "gap ms\np99", "expert\nhits %", "VRAM\nhits %", "peak\nmemory", "VRAM",
		"output\nhash",
	})
	var columns []table.ColumnConfig
	for number := range 15 {
		columns = append(columns, table.ColumnConfig{Number: number + 2, Align: text.AlignRight, AlignHeader: text.AlignRight})
	}
	t.SetColumnConfigs(columns)
	t.SuppressEmptyColumns()
	figure := func(value *float64, scale float64) string {
		if value == nil {
			return ""
		}
		return fmt.Sprintf("%.1f", *value*scale)
	}
	size := func(bytes int64) string {
		if bytes == 0 {
			return ""
		}
		return humanize.IBytes(uint64(bytes))
	}
	var notes []string
	for _, r := range rows {
		t.AppendRow(table.Row{
			r.Backend, r.Concurrency, fmt.Sprintf("%.0f", r.PromptTokens), figure(r.CachedTokens, 1), fmt.Sprintf("%.0f", r.Tokens),
			figure(r.AcceptedTokens, 1),
			figure(r.Prefill, 1), figure(r.Decode, 1), figure(r.DecodePerStream, 1), figure(r.FirstTokenP50, 1),
			figure(r.GapP50, 1), figure(r.GapP99, 1), figure(r.ExpertHitRate, 100), figure(r.VRAMHitRate, 100),
			size(r.PeakMemoryBytes), size(r.VRAMBytes), r.OutputHash,
		})
		if r.fromStandIn() {
			notes = append(notes, "GPU: "+r.GPU+", so there are no speeds")
		} else if r.GPU != "" {
			notes = append(notes, "GPU: "+r.GPU)
		}
		if len(r.Lossy) > 0 {
			notes = append(notes, strings.TrimSpace(fmt.Sprintf("%s lossy: %q", r.Backend, r.Lossy)))
		}
	}
	slices.Sort(notes)
	t.SetCaption("%s", strings.Join(slices.Compact(notes), "\n"))
	_, err := fmt.Fprintln(out, t.Render())
	return err
}
