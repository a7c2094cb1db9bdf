package aggregate

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// adviseOnParts names the slowest part of a split model. Parts work at the same time, so that one sets the pace.
func adviseOnParts(recent []metrics.RecentRequest) []string {
	parts := sumNewestSplit(recent)
	if len(parts) < 2 {
		return nil
	}
	slowest, totalMS := 0, 0.0
	for i, part := range parts {
		totalMS += busyMS(part)
		if busyMS(part) > busyMS(parts[slowest]) {
			slowest = i
		}
	}
	if totalMS == 0 {
		return nil
	}
	slow := parts[slowest]
	line := fmt.Sprintf("The slowest part is layers %s on %s, with %.0f%% of the parts' work.", slow.Layers, slow.Replica,
		100*busyMS(slow)/totalMS)
	if slow.ExpertWaitMS >= 0.2*busyMS(slow) {
		line += fmt.Sprintf(" It waits for experts in %.0f%% of that: raise its --memory or --expert-cache.",
			100*slow.ExpertWaitMS/busyMS(slow))
	}
	neighbour := slowest + 1
	if neighbour == len(parts) || slowest > 0 && busyMS(parts[slowest-1]) < busyMS(parts[neighbour]) {
		neighbour = slowest - 1
	}
	return []string{line + " " + moveBoundary(slow, parts[neighbour])}
}

func busyMS(p metrics.Part) float64 { return p.ComputeMS + p.ExpertWaitMS }

// sumNewestSplit adds up, over their stages, the jobs that ran on the same parts as the newest one that had any.
func sumNewestSplit(recent []metrics.RecentRequest) (sums []metrics.Part) {
	isOther := func(part metrics.Part) bool {
		return !slices.ContainsFunc(sums, func(sum metrics.Part) bool {
			return sum.Layers == part.Layers && sum.Replica == part.Replica
		})
	}
	for _, request := range recent {
		if sums != nil && slices.ContainsFunc(request.Parts, isOther) {
			continue
		}
		for _, part := range request.Parts {
			part.StageID = 0
			sums = part.AddTo(sums)
		}
	}
	return sums
}

// moveBoundary finds the split between two neighbours at which the slower is quickest. It assumes that a moved
// layer costs as much as the other layers of its new part.
func moveBoundary(slow, fast metrics.Part) string {
	from, _ := values.ParseLayers(slow.Layers)
	to, _ := values.ParseLayers(fast.Layers)
	paceMS := func(moved int) float64 {
		slowMS := busyMS(slow) * float64(from.Count()-moved) / float64(from.Count())
		fastMS := busyMS(fast) * float64(to.Count()+moved) / float64(to.Count())
		return max(slowMS, fastMS)
	}
	moved := 0
	for moved+1 < from.Count() && paceMS(moved+1) < paceMS(moved) {
		moved++
	}
	if paceMS(moved) > 0.95*paceMS(0) {
		return "Moving its boundary would gain little."
	}
	if from.First < to.First {
		from.Last, to.First = from.Last-moved, to.First-moved
	} else {
		from.First, to.Last = from.First+moved, to.Last+moved
	}
	return fmt.Sprintf("Give it --layers %s, and give %s --layers %s if its memory allows.", from, fast.Replica, to)
}
