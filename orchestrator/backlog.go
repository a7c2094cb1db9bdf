package orchestrator

import (
	"maps"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/metrics/aggregate"
)

// backlogs counts the jobs that have not ended, for each model and each stage of their routes. A job holds a slot in all of
// these until it ends. Every model has an entry for the stages that it uses, so that an idle one shows as zero.
func (o *Orchestrator) backlogs() aggregate.Backlogs {
	queued, isKnown := o.queuedByChoice()
	o.mu.Lock()
	defer o.mu.Unlock()
	b := aggregate.Backlogs{Direct: o.emptyBacklog()}
	for _, m := range o.config.ExpectedModels {
		b.Expected = append(b.Expected, m.Name)
	}
	o.countDirect(b.Direct)
	if isKnown {
		b.Queued = o.emptyBacklog()
		o.countQueued(b.Queued, queued)
	}
	return b
}

// queuedByChoice counts without the lock, since senders may give each of a million jobs another name.
func (o *Orchestrator) queuedByChoice() (counts map[parse.Choice]int, isKnown bool) {
	if o.queue == nil {
		return nil, false
	}
	o.mu.Lock()
	names := slices.Collect(maps.Keys(o.catalog.entries))
	o.mu.Unlock()
	return o.queue.CountByChoice(names)
}

// backlog is a number of jobs for each model and stage.
type backlog = map[aggregate.ModelStage]int

func (o *Orchestrator) emptyBacklog() backlog {
	b := backlog{}
	for _, name := range o.catalog.suiting("") {
		for _, ability := range o.catalog.abilitiesOf(o.catalog.entries[name]) {
			o.addToBacklog(b, name, o.router.usualNeeds(ability), 0)
		}
	}
	return b
}

func (o *Orchestrator) countDirect(b backlog) {
	type route struct {
		choice  parse.Choice
		stages  int
		encodes bool
	}
	counts := map[route]int{} // finding a choice's model takes longer than counting
	for _, j := range o.jobs {
		if j.request.origin.Queued {
			continue
		}
		choice := o.router.known(j.needs.choice)
		if j.attempt != nil && o.catalog.entries[j.model] != nil {
			choice.Name = j.model
		}
		counts[route{choice, j.needs.stages, j.needs.encodes}]++
	}
	for r, jobs := range counts {
		o.addToBacklog(b, o.router.wantedBy(r.choice), needs{stages: r.stages, encodes: r.encodes}, jobs)
	}
}

func (o *Orchestrator) countQueued(b backlog, counts map[parse.Choice]int) {
	for choice, jobs := range counts {
		switch isDecided, err := o.router.checkChoice(choice); {
		case err == nil:
			o.addToBacklog(b, o.router.wantedBy(choice), o.router.usualNeeds(choice.Ability), jobs)
		case isDecided: // it leaves the queue, with that error, only while some model has workers
			o.addToBacklog(b, choice.Name, o.router.wholePipeline(choice.Name), jobs)
		}
	}
}

func (o *Orchestrator) addToBacklog(b backlog, model string, n needs, jobs int) {
	for _, stage := range o.router.stagesOf(n) {
		if model != "" && stage.Name != "" {
			b[aggregate.ModelStage{Model: model, Stage: stage.Name}] += jobs
		}
	}
}

// usualNeeds is the route of a job that runs to the last stage.
func (rt *router) usualNeeds(ability client.Ability) needs {
	if isEncoding(ability) {
		return needs{encodes: true}
	}
	return needs{stages: len(rt.stages), encodes: ability == client.See}
}

// wantedBy is nameFor, or else the first model that would suit if it had workers.
func (rt *router) wantedBy(c parse.Choice) string {
	name := rt.nameFor(c)
	if suiting := rt.catalog.suiting(c.Ability); name == "" && len(suiting) > 0 {
		return suiting[0]
	}
	return name
}
