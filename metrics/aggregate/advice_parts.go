package aggregate

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// adviseOnParts names the slowest part of a split model. Parts work at the same time, so that one sets the pace.
func adviseOnParts(recent []metrics.RecentRequest, workers []metrics.Worker) []string {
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
	if waitMS := values.OrZero(slow.TableWaitMS); waitMS >= 0.2*busyMS(slow) {
		line += fmt.Sprintf(" It waits for the n-gram table in %.0f%% of that: give it a faster disk.", 100*waitMS/busyMS(slow))
	}
	neighbour := slowest + 1
	if neighbour == len(parts) || slowest > 0 && busyMS(parts[slowest-1]) < busyMS(parts[neighbour]) {
		neighbour = slowest - 1
	}
	return []string{line + " " + moveBoundary(slow, parts[neighbour], engineOf(slow.Replica, workers))}
}

func busyMS(p metrics.Part) float64 {
	return p.ComputeMS + p.ExpertWaitMS + values.OrZero(p.TableWaitMS)
}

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

// engineOf returns an empty one for a replica that has none, or is gone.
func engineOf(replica string, workers []metrics.Worker) *metrics.Engine {
	for _, w := range workers {
		if w.Replica == replica && w.Engine != nil {
			return w.Engine
		}
	}
	return &metrics.Engine{}
}

// visitsTo counts how often a token passes through one of the layers.
func visitsTo(layers values.Layers, e *metrics.Engine) (count float64) {
	for layer := layers.First; layer <= layers.Last; layer++ {
		visits := 1
		if layer < len(e.LayerVisits) {
			visits = max(1, e.LayerVisits[layer])
		}
		count += float64(visits)
	}
	return count
}

// moveBoundary finds the split between two neighbours at which the slower is quickest, among those that the model of e allows.
// It assumes that a visit to a moved layer costs as much as those to the other layers of its new part.
func moveBoundary(slow, fast metrics.Part, e *metrics.Engine) string {
	from, _ := values.ParseLayers(slow.Layers)
	to, _ := values.ParseLayers(fast.Layers)
	slowVisitMS, fastVisitMS := busyMS(slow)/visitsTo(from, e), busyMS(fast)/visitsTo(to, e)
	advice, bestMS := "Moving its boundary would gain little.", 0.95*busyMS(slow)
	for from.Count() > 1 {
		if from.First < to.First {
			from.Last, to.First = from.Last-1, to.First-1
		} else {
			from.First, to.Last = from.First+1, to.Last+1
		}
		paceMS := max(slowVisitMS*visitsTo(from, e), fastVisitMS*visitsTo(to, e))
		if paceMS < bestMS && !slices.Contains(e.JoinedLayers, max(from.First, to.First)) {
			bestMS = paceMS
			advice = fmt.Sprintf("Give it --layers %s, and give %s --layers %s if its memory allows.", from, fast.Replica, to)
		}
	}
	return advice
}
