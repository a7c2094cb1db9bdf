package aggregate

import (
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/metrics"
)

// maxChanges bounds the workers that one answer of WorkerChanges names.
const maxChanges = 16

// WorkerChanges says which workers of some jobs have gone, restarted or been resized since those ended. A job's advice is about its
// workers as they were, and following it now could undo its remedy.
func (a *Aggregator) WorkerChanges(jobs []metrics.Explanation) (warnings []string) {
	since, consequence := "since the job ended", ""
	if len(jobs) > 1 {
		since = "since one of these jobs ended"
	}
	var replicas []string
	firstEnded := map[string]time.Time{}
	for i := range jobs {
		job := &jobs[i]
		if len(job.Advice) > 0 {
			consequence = ". The advice may no longer apply"
		}
		for _, replica := range replicasOf(&job.Request) {
			first, isKnown := firstEnded[replica]
			if !isKnown {
				replicas = append(replicas, replica)
			}
			if !isKnown || job.Ended.Before(first) {
				firstEnded[replica] = job.Ended
			}
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	for _, replica := range replicas {
		change := a.changeOf(replica, firstEnded[replica], since)
		if change != "" && len(warnings) == maxChanges {
			return append(warnings, "more workers have changed")
		}
		if change != "" {
			warnings = append(warnings, "the worker "+replica+" "+change+consequence)
		}
	}
	return warnings
}

// replicasOf lists the workers that ran a job's last attempt, or kept it waiting.
func replicasOf(r *metrics.Request) (replicas []string) {
	for i := range r.Stats.Stages {
		replicas = append(replicas, r.Stats.Stages[i].Replica)
	}
	for _, part := range r.Stats.Parts {
		replicas = append(replicas, part.Replica)
	}
	return slices.DeleteFunc(append(replicas, r.Holdup.Replica), func(replica string) bool { return !isLabel(replica) })
}

// changeOf is empty for a replica that is as it was when a job ended. The caller holds the lock.
func (a *Aggregator) changeOf(replica string, ended time.Time, since string) (change string) {
	var joined time.Time
	for key, m := range a.roster {
		if key.replica == replica && !m.departed && m.joined.After(joined) {
			joined = m.joined
		}
	}
	setup := a.adviser.setups[replica]
	switch {
	case joined.IsZero():
		return "is no longer in the pipeline"
	case setup.isResized && int64(setup.since) > ended.UnixNano():
		change = "has been resized " + since
	case a.epoch.After(ended): // every worker has joined since, also one that ran on
		change = "may have been restarted or resized " + since + ", which was before this orchestrator started"
	case joined.After(ended):
		change = "has restarted or joined again " + since
	default:
		return ""
	}
	if setup.memoryBytes > 0 {
		change += fmt.Sprintf(". It now has %s of memory", humanize.IBytes(uint64(setup.memoryBytes)))
	}
	if setup.memoryBytes > 0 && setup.cacheBytes > 0 {
		change += fmt.Sprintf(", and %s of that is expert cache", humanize.IBytes(uint64(setup.cacheBytes)))
	}
	return change
}
