package aggregate

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// maxParts bounds the parts in one report. maxSums bounds the summary's parts and edges, which outlive a split.
const (
	maxParts = 64
	maxSums  = 512
)

// MergeParts adds a stage's later report of its parts to the one that it holds.
func MergeParts(held, later []wire.PartReport) []wire.PartReport {
	for _, part := range later {
		i := slices.IndexFunc(held, func(p wire.PartReport) bool { return p.Layers == part.Layers })
		if i < 0 {
			held = append(held, part)
			continue
		}
		addPart(&held[i].Part, part.Part)
		addEdge(&held[i].Hop, part.Hop)
	}
	return held
}

// AddParts adds a stage's use of a split model. The parts are in the order of their layers, and each one's hop leads
// to the next, or from the last to the first.
func (j *Job) AddParts(stage int, parts []wire.PartReport) {
	malformed := func(p wire.PartReport) bool { _, ok := parseLayers(p.Layers); return !ok }
	if !j.aggregator.hasStage(stage) || len(parts) > maxParts || slices.ContainsFunc(parts, malformed) {
		return
	}
	for i, from := range parts {
		hop, to := from.Hop, parts[(i+1)%len(parts)]
		hop.FromStage, hop.FromReplica, hop.FromLayers = stage, from.Replica, from.Layers
		hop.ToStage, hop.ToReplica, hop.ToLayers = stage, to.Replica, to.Layers
		if hop.Transfers > 0 {
			j.AddTransfer(hop)
		}
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.finished {
		return
	}
	for _, report := range parts {
		part := metrics.Part{StageID: stage, Layers: report.Layers, Replica: report.Replica}
		addPart(&part, report.Part)
		j.stats.Parts = append(j.stats.Parts, part)
	}
}

func addPart(sum *metrics.Part, other metrics.Part) {
	sum.ComputeMS += measured(other.ComputeMS)
	sum.ExpertWaitMS += measured(other.ExpertWaitMS)
	sum.QueueWaitMS += measured(other.QueueWaitMS)
	if other.Experts != nil {
		sum.Experts = new(*cmp.Or(sum.Experts, &metrics.Experts{})) // other records may share the old one
		sum.Experts.Add(measuredExperts(*other.Experts))
		sum.Experts.Prediction = nil // the job's record has it
	}
}

func (t *totals) addParts(parts []metrics.Part) {
	for _, part := range parts {
		part.Replica = ""
		if i := slices.IndexFunc(t.Parts, func(p metrics.Part) bool { return p.StageID == part.StageID && p.Layers == part.Layers }); i >= 0 {
			addPart(&t.Parts[i], part)
		} else if len(t.Parts) < maxSums {
			t.Parts = append(t.Parts, part)
		}
	}
}

// layers is a range with both its ends.
type layers struct{ first, last int }

func parseLayers(text string) (l layers, ok bool) {
	_, err := fmt.Sscanf(text, "%4d-%4d", &l.first, &l.last)
	return l, err == nil && 0 <= l.first && l.first <= l.last && l.String() == text
}

func (l layers) String() string { return fmt.Sprintf("%d-%d", l.first, l.last) }
func (l layers) count() int     { return l.last - l.first + 1 }

// compareLayers orders ranges by number, and puts the empty text first.
func compareLayers(a, b string) int {
	x, _ := parseLayers(a)
	y, _ := parseLayers(b)
	return cmp.Or(x.first-y.first, x.last-y.last, cmp.Compare(a, b))
}
