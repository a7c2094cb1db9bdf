package aggregate

import (
	"cmp"
	"math"
	"slices"

	"github.com/sluice/sluice/metrics"
)

// What one stage's record of one job can hold. [MergeStage] drops the rest.
const (
	maxGaps            = 8192
	maxFigures         = 32
	maxFigureNameBytes = 64
)

// MergeStage adds a later report of the same stage on the same job. Counts and times
// add, gaps are joined, the start and the first output stay, and replica and batch are the
// last that were named. s shares no memory with later afterwards.
func MergeStage(s *metrics.Stage, later metrics.Stage) {
	s.ID = later.ID
	s.Name = cmp.Or(later.Name, s.Name)
	s.Replica = cmp.Or(later.Replica, s.Replica)
	s.BatchID = cmp.Or(later.BatchID, s.BatchID)
	s.BatchSize = cmp.Or(later.BatchSize, s.BatchSize)
	s.OutputType = cmp.Or(later.OutputType, s.OutputType)
	s.StartMS = cmp.Or(s.StartMS, measured(later.StartMS))
	s.FirstOutputMS = cmp.Or(s.FirstOutputMS, measured(later.FirstOutputMS))
	s.TokensIn += measured(later.TokensIn)
	s.TokensOut += measured(later.TokensOut)
	s.OutputUnits += measured(later.OutputUnits)
	s.GenMS += measured(later.GenMS)
	s.InputWaitMS += measured(later.InputWaitMS)
	s.PostprocessMS += measured(later.PostprocessMS)

	gaps := later.GapsMS[:min(len(later.GapsMS), max(0, maxGaps-len(s.GapsMS)))]
	s.GapsMS = slices.Grow(s.GapsMS, len(gaps))
	for _, ms := range gaps {
		s.GapsMS = append(s.GapsMS, math.Round(measured(ms)*1000)/1000) // microseconds keep the JSON short
	}
	for name, figure := range later.Figures {
		addFigure(&s.Figures, name, figure)
	}
}

// deriveRates fills in the rates, from the stage's figures and the edges into it.
func deriveRates(s *metrics.Stage, edges []metrics.Edge) {
	s.TokensPerSecond = perSecond(float64(s.TokensOut), s.GenMS-s.InputWaitMS)
	if s.OutputUnits > 1 && s.GenMS > s.FirstOutputMS && s.FirstOutputMS > 0 {
		s.TimePerUnitMS = (s.GenMS - s.FirstOutputMS) / float64(s.OutputUnits-1)
	}
	var received metrics.Edge
	for _, edge := range edges {
		if edge.ToStage == s.ID && !isHop(edge) {
			addEdge(&received, edge)
		}
	}
	s.ReceiveBytesPerSecond = perSecond(float64(received.SizeBytes), received.RxMS)
}

// addFigure merges a figure in, by the rule of its first report. It drops a value that
// is not finite or is beyond 1e15, a name of over 64 bytes, and any name after
// the 32nd.
func addFigure(f *metrics.Figures, name string, figure metrics.Figure) {
	if !(math.Abs(figure.Value) <= maxMeasured) || name == "" || len(name) > maxFigureNameBytes {
		return
	}
	held, known := (*f)[name]
	switch {
	case !known && len(*f) >= maxFigures:
		return
	case !known:
		held = figure
		if held.Merge != metrics.First && held.Merge != metrics.Last {
			held.Merge = metrics.Sum
		}
	case held.Merge == metrics.Last:
		held.Value = figure.Value
	case held.Merge != metrics.First:
		held.Value += figure.Value
	}
	if *f == nil {
		*f = metrics.Figures{}
	}
	(*f)[name] = held
}

// maxMeasured keeps sums of reported figures finite, which JSON needs.
const maxMeasured = 1e15

// measured turns what cannot be a count or a duration into zero. Stages are
// other people's code, and one NaN would spoil a total for good.
func measured[T int | int64 | float64](v T) T {
	if v > 0 && float64(v) <= maxMeasured {
		return v
	}
	return 0
}

// perSecond is a rate, or zero for a time below the clock's resolution.
func perSecond(amount, ms float64) float64 {
	if ms < 1e-6 {
		return 0
	}
	return amount / ms * 1000
}
