package aggregate

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/advice"
)

const (
	// maxKnownModels bounds the models whose flags are kept for the time when they have no worker.
	maxKnownModels = 64
	// With more than exactWorkers on the roster, a job's advice may see them as they were a heartbeat ago. To list them anew for
	// each job would take longer than all else that is done for it.
	exactWorkers = 64
)

// adviser has what advice needs beside the jobs. Aggregator.mu guards it.
type adviser struct {
	pipeline advice.Pipeline // without Workers and Stages while they are out of date
	changes  int             // to the roster, since pipeline was made
	setups   map[string]setupSince
}

// setupSince has the settings of a replica that can change while it runs, and the time of their last change.
type setupSince struct {
	memoryBytes, cacheBytes int64
	since                   instant
	isResized               bool // and not just heard of
}

// SetAddress tells the NATS URL and the prefix at which other processes join the pipeline, for the commands in advice.
func (a *Aggregator) SetAddress(url, prefix string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.adviser.pipeline.URL, a.adviser.pipeline.Prefix = url, prefix
}

// SetLoading says whether this process is loading a model, so that advice does not ask for a second worker meanwhile.
func (a *Aggregator) SetLoading(isLoading bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.adviser.pipeline.IsLoading = isLoading
}

func (v *adviser) forgetWorkers() { v.pipeline.Workers, v.pipeline.Stages = nil, nil }

func (v *adviser) hear(w *metrics.Worker, isNew bool, now instant) {
	v.changes++
	if w.Engine == nil || w.Engine.Setup == nil {
		return
	}
	setup := w.Engine.Setup
	if held, isKnown := v.setups[w.Replica]; isNew || held.memoryBytes != setup.MemoryBytes || held.cacheBytes != setup.CacheBytes {
		if v.setups == nil || len(v.setups) >= maxWorkers {
			v.setups = map[string]setupSince{}
		}
		v.setups[w.Replica] = setupSince{setup.MemoryBytes, setup.CacheBytes, now, isKnown && !isNew}
	}
	if setup.Model.Model != "" && v.pipeline.Models[w.Model] != setup.Model {
		models := map[string]metrics.ModelFlags{} // a copy, since a summary may be reading the other
		if len(v.pipeline.Models) < maxKnownModels {
			maps.Copy(models, v.pipeline.Models)
		}
		models[w.Model], v.pipeline.Models = setup.Model, models
	}
}

// pipeline returns the workers as they are now. The caller holds the lock.
func (a *Aggregator) pipeline() *advice.Pipeline {
	p := &a.adviser.pipeline
	changes := a.adviser.changes
	if p.Workers == nil || changes > 0 && len(a.roster) <= exactWorkers || changes >= len(a.roster) {
		p.Workers, p.Stages, a.adviser.changes = a.roster.alive(a.stages), a.stagesNeeded(), 0
	}
	return p
}

// adviseOnJob is called with the lock held.
func (a *Aggregator) adviseOnJob(job *metrics.RecentRequest) []string {
	if advice.IsQuick(job) {
		return nil
	}
	return advice.Texts(a.pipeline().ForJob(job))
}

// adviseOnSummary leaves out the jobs that ended before one of their workers was restarted or resized, since that may have
// been the remedy.
func (a *Aggregator) adviseOnSummary(s *metrics.Summary) []string {
	a.mu.Lock()
	p := *a.pipeline()
	jobs := slices.DeleteFunc(slices.Clone(s.Recent), func(job metrics.RecentRequest) bool {
		isChanged := func(replica string) bool { return int64(a.adviser.setups[replica].since) > job.Ended.UnixNano() }
		return slices.ContainsFunc(slices.Collect(maps.Values(job.Evidence.Replicas)), isChanged) ||
			slices.ContainsFunc(job.Parts, func(part metrics.Part) bool { return isChanged(part.Replica) }) ||
			isChanged(job.Evidence.Holdup.Replica)
	})
	a.mu.Unlock()
	p.Overload = s.Overload
	areWaiting := s.Waiting > 0 || s.Failed["no_worker"] > 0
	if areWaiting {
		p.OnDemand = a.backlogs().Expected
	}
	return advice.Texts(p.ForJobs(jobs, areWaiting))
}
