package metrics

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/sluice/sluice/metrics/internal/values"
)

// What one stage's record of one job can hold. [Stage.Add] drops the rest.
const (
	maxGaps            = 8192
	maxFigures         = 32
	maxFigureNameBytes = 64
)

// Stage is one stage's work on one job.
type Stage struct {
	ID        int    `json:"stage_id"` // position in the pipeline
	Name      string `json:"stage"`
	Replica   string `json:"replica"`
	BatchID   int    `json:"batch_id,omitempty"`
	BatchSize int    `json:"batch_size,omitempty"`
	TokensIn  int    `json:"num_tokens_in"`
	TokensOut int    `json:"num_tokens_out"`
	// DraftedTokens were guessed by speculation, and verified. AcceptedTokens are those of them that were right.
	DraftedTokens  int `json:"drafted_tokens,omitempty"`
	AcceptedTokens int `json:"accepted_tokens,omitempty"`
	// Unfinished says that the attempt was given up, or had failed, while the stage was still at work on it.
	Unfinished bool `json:"unfinished,omitempty"`
	// StartMS runs from the job's admission to the stage's first input.
	StartMS float64 `json:"start_ms,omitempty"`
	// GenMS runs from the stage's first input to its last output.
	GenMS float64 `json:"stage_gen_time_ms"`
	// InputWaitMS is the part of GenMS in which the stage had no input to work on.
	InputWaitMS float64 `json:"input_wait_ms,omitempty"`
	// PostprocessMS is the time spent on wrapping and sending the outputs.
	PostprocessMS float64 `json:"postprocess_time_ms"`

	OutputType  string `json:"output_type,omitempty"`  // text, audio, image or bytes
	OutputUnits int    `json:"output_units,omitempty"` // tokens, chunks of audio, images
	// FirstOutputMS runs from the first input to the first output.
	FirstOutputMS float64 `json:"time_to_first_output_ms,omitempty"`
	// GapsMS are the times between outputs, the first 4,096 from a Go stage and at most 8,192.
	GapsMS  []float64 `json:"output_gaps_ms,omitempty"`
	Figures Figures   `json:"figures,omitempty"`

	// These are derived from the rest.
	TokensPerSecond       float64 `json:"tokens_per_s,omitempty"` // TokensOut over GenMS less InputWaitMS
	TimePerUnitMS         float64 `json:"time_per_output_unit_ms,omitempty"`
	ReceiveBytesPerSecond float64 `json:"rx_bytes_per_s,omitempty"`
}

// Add adds a later report of the same stage on the same job. Counts and times
// add, gaps are joined, the start and the first output stay, and replica and batch are the
// last that were named. s shares no memory with later afterwards.
func (s *Stage) Add(later Stage) {
	s.ID, s.Unfinished = later.ID, later.Unfinished
	s.Name = cmp.Or(later.Name, s.Name)
	s.Replica = cmp.Or(later.Replica, s.Replica)
	s.BatchID = cmp.Or(later.BatchID, s.BatchID)
	s.BatchSize = cmp.Or(later.BatchSize, s.BatchSize)
	s.OutputType = cmp.Or(later.OutputType, s.OutputType)
	s.StartMS = cmp.Or(s.StartMS, values.Measured(later.StartMS))
	s.FirstOutputMS = cmp.Or(s.FirstOutputMS, values.Measured(later.FirstOutputMS))
	s.TokensIn += values.Measured(later.TokensIn)
	s.TokensOut += values.Measured(later.TokensOut)
	s.DraftedTokens += values.Measured(later.DraftedTokens)
	s.AcceptedTokens += values.Measured(later.AcceptedTokens)
	s.OutputUnits += values.Measured(later.OutputUnits)
	s.GenMS += values.Measured(later.GenMS)
	s.InputWaitMS += values.Measured(later.InputWaitMS)
	s.PostprocessMS += values.Measured(later.PostprocessMS)

	gaps := later.GapsMS[:min(len(later.GapsMS), max(0, maxGaps-len(s.GapsMS)))]
	s.GapsMS = slices.Grow(s.GapsMS, len(gaps))
	for _, ms := range gaps {
		s.GapsMS = append(s.GapsMS, math.Round(values.Measured(ms)*1000)/1000) // microseconds keep the JSON short
	}
	for name, figure := range later.Figures {
		s.Figures.add(name, figure)
	}
}

// deriveRates fills in the rates, from the stage's figures and the edges into it.
func (s *Stage) deriveRates(edges []Edge) {
	s.TokensPerSecond = values.PerSecond(float64(s.TokensOut), s.GenMS-s.InputWaitMS)
	if s.OutputUnits > 1 && s.GenMS > s.FirstOutputMS && s.FirstOutputMS > 0 {
		s.TimePerUnitMS = (s.GenMS - s.FirstOutputMS) / float64(s.OutputUnits-1)
	}
	var received Edge
	for _, edge := range edges {
		if edge.ToStage == s.ID && edge.FromLayers == "" {
			received.Add(edge)
		}
	}
	s.ReceiveBytesPerSecond = values.PerSecond(float64(received.SizeBytes), received.RxMS)
}

// Rule says how two reports of one figure become one.
type Rule string

// The rules. A figure that names none, or an unknown one, is summed.
const (
	Sum   Rule = "sum"   // counts and times, such as audio frames
	First Rule = "first" // such as a sample rate
	Last  Rule = "last"  // such as the time of a denoising step
)

// Figure is a number that a stage reports about its own work.
type Figure struct {
	Value float64 `json:"value"`
	Merge Rule    `json:"merge,omitempty"`
}

// UnmarshalJSON also takes a bare number, as a figure to sum.
func (f *Figure) UnmarshalJSON(data []byte) error {
	if json.Unmarshal(data, &f.Value) == nil {
		return nil
	}
	type fields Figure
	return json.Unmarshal(data, (*fields)(f))
}

// The figures that Prometheus sums over all jobs.
const (
	FigureImages = "images"
	FigurePixels = "pixels"
)

// The figures of a job's pictures that advice reads.
const (
	FigureImageTokens = "image_tokens"
	FigureLargeImages = "large_images" // that the model could scale down to half their tokens
)

// FigureKVWanted is the most tokens that an engine's sequences wanted together, if its KV ran out while it had the job.
const FigureKVWanted = "kv_wanted_tokens"

// Figures are a stage's own numbers by name: up to 32, with names of up to 64 bytes.
type Figures map[string]Figure

// add merges a figure in, by the rule of its first report. It drops what is not finite or is beyond the limits.
func (f *Figures) add(name string, figure Figure) {
	if !(math.Abs(figure.Value) <= values.Max) || name == "" || len(name) > maxFigureNameBytes {
		return
	}
	held, known := (*f)[name]
	switch {
	case !known && len(*f) >= maxFigures:
		return
	case !known:
		held = figure
		if held.Merge != First && held.Merge != Last {
			held.Merge = Sum
		}
	case held.Merge == Last:
		held.Value = figure.Value
	case held.Merge != First:
		held.Value += figure.Value
	}
	if *f == nil {
		*f = Figures{}
	}
	(*f)[name] = held
}
