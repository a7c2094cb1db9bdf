package metrics

import (
	"cmp"
	"slices"
)

// Attempt is one try at a job, on one replica of each stage.
type Attempt struct {
	// StartMS and EndMS count from the job's admission.
	StartMS float64 `json:"start_ms"`
	EndMS   float64 `json:"end_ms"`
	// RetryReason, such as worker_lost, says why the attempt was given up for another.
	RetryReason string `json:"retry_reason,omitempty"`
	// The rest is what the workers reported of an attempt that was given up. For the last attempt it is in [Stats].
	Stages  []Stage  `json:"stages,omitempty"`
	Edges   []Edge   `json:"edges,omitempty"`
	Parts   []Part   `json:"parts,omitempty"`
	Experts *Experts `json:"experts,omitempty"`
}

// The kinds of [Interval].
const (
	IntervalWait    = "wait" // for workers, before an attempt
	IntervalAttempt = "attempt"
	IntervalStage   = "stage"
	IntervalEdge    = "edge"
)

// Interval is one bar of a job's timeline.
type Interval struct {
	Kind string `json:"kind"`
	// Name is that of a stage, or two of them with an arrow for an edge. Otherwise it is "queue" or "attempt".
	Name string `json:"name"`
	// Attempt counts from 1. A wait has the number of the attempt that it came before.
	Attempt int `json:"attempt"`
	// StartMS and EndMS count from the job's admission.
	StartMS float64 `json:"start_ms"`
	EndMS   float64 `json:"end_ms"`

	RetryReason string `json:"retry_reason,omitempty"` // of an attempt
	Stage       *Stage `json:"stage,omitempty"`
	Edge        *Edge  `json:"edge,omitempty"`
}

// AllAttempts returns the attempts with the work of the last filled in. They share memory with s.
func (s *Stats) AllAttempts() []Attempt {
	attempts := slices.Clone(s.Attempts)
	if len(attempts) == 0 && len(s.Stages) > 0 { // as in the stored results of the first release
		attempts = []Attempt{{EndMS: s.E2E.TotalMS}}
	}
	if n := len(attempts); n > 0 && attempts[n-1].RetryReason == "" {
		last := &attempts[n-1]
		last.Stages, last.Edges, last.Parts, last.Experts = s.Stages, s.Edges, s.Parts, s.Experts
	}
	return attempts
}

// Timeline lists a job's waits and attempts in order. Each attempt is followed by its stages and edges, by their start.
// The intervals share memory with s.
func (s *Stats) Timeline() []Interval {
	var timeline []Interval
	waitingSinceMS := 0.0
	addWait := func(number int, untilMS float64) {
		wait := Interval{Kind: IntervalWait, Name: LedgerQueue, Attempt: number, StartMS: waitingSinceMS, EndMS: untilMS}
		timeline = append(timeline, wait)
	}
	attempts := s.AllAttempts()
	for i, attempt := range attempts {
		addWait(i+1, attempt.StartMS)
		timeline = append(timeline, attempt.intervals(i+1)...)
		waitingSinceMS = attempt.EndMS
	}
	if last := len(attempts) - 1; last < 0 || attempts[last].RetryReason != "" {
		addWait(last+2, s.E2E.TotalMS)
	}
	return timeline
}

func (a Attempt) intervals(number int) []Interval {
	intervals := []Interval{{
		Kind: IntervalAttempt, Name: IntervalAttempt, Attempt: number, StartMS: a.StartMS, EndMS: a.EndMS, RetryReason: a.RetryReason,
	}}
	// An error in a worker's clock must not put its work outside the attempt.
	add := func(interval Interval, startMS, endMS float64) {
		interval.Attempt, interval.StartMS = number, min(max(startMS, a.StartMS), a.EndMS)
		interval.EndMS = min(max(endMS, interval.StartMS), a.EndMS)
		intervals = append(intervals, interval)
	}
	names := make(map[int]string, len(a.Stages))
	for i := range a.Stages {
		stage := &a.Stages[i]
		names[stage.ID] = stage.Name
		if stage.GenMS > 0 {
			add(Interval{Kind: IntervalStage, Name: stage.Name, Stage: stage}, stage.StartMS, stage.StartMS+stage.GenMS)
		}
	}
	for i := range a.Edges {
		edge := &a.Edges[i]
		name := names[edge.FromStage] + " → " + names[edge.ToStage]
		startMS, endMS := edge.StartMS, edge.EndMS
		if edge.IsFetch() {
			name = "prefix → " + names[edge.ToStage]
		}
		if edge.FromLayers != "" { // a hop's transfers are spread over its stage's time
			name = names[edge.FromStage] + " " + edge.FromLayers + " → " + edge.ToLayers
			if stage := slices.IndexFunc(a.Stages, func(s Stage) bool { return s.ID == edge.FromStage }); stage >= 0 {
				startMS, endMS = a.Stages[stage].StartMS, a.Stages[stage].StartMS+a.Stages[stage].GenMS
			}
		}
		add(Interval{Kind: IntervalEdge, Name: name, Edge: edge}, startMS, endMS)
	}
	slices.SortStableFunc(intervals[1:], func(a, b Interval) int { return cmp.Compare(a.StartMS, b.StartMS) })
	return intervals
}
