package orchestrator

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// choice is what a job asks of its model.
type choice struct {
	name    string         // as the job gave it, so it may be empty or unknown
	ability client.Ability // empty when asking whether any job could run
}

func choiceOf(job *client.Job) choice { return choice{job.Model, job.Needs()} }

func inWords(ability client.Ability) string {
	if ability == client.See {
		return "see images"
	}
	return string(ability)
}

// known drops a name that the pipeline has never had. Jobs whose known choices are equal wait for the same workers.
func (rt *router) known(c choice) choice {
	if rt.catalog.entries[c.name] == nil {
		c.name = ""
	}
	return c
}

// candidates lists the names of the models that a job may run on, the best first. The empty name is for workers that have none.
func (rt *router) candidates(c choice) []string {
	if rt.known(c).name != "" {
		return []string{c.name}
	}
	names := rt.catalog.suiting(c.ability)
	// The workers of one process are heard in any order. A job does not pass over a model whose worker is yet to be heard.
	isComing := func(name string) bool { return rt.catalog.entries[name].position == noPosition && rt.isPresent(name) }
	if i := slices.IndexFunc(names, isComing); i >= 0 && c.ability != "" {
		return names[:i+1]
	}
	if c.ability == "" || c.ability == client.Generate {
		names = append(names, "")
	}
	return names
}

// present leaves out the models that no worker has now.
func (rt *router) present(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !rt.isPresent(name) })
}

func (rt *router) isPresent(name string) bool {
	return slices.ContainsFunc(rt.workers, func(w *worker) bool { return w.hasModel(name) })
}

func (w *worker) hasModel(name string) bool {
	return slices.ContainsFunc(w.Models, func(m client.Model) bool { return m.Name == name }) ||
		slices.ContainsFunc(w.replicas, func(r *replica) bool { return r.Model == name })
}

// checkChoice refuses a choice that no model answers. Until isDecided, the workers that come may change its verdict.
func (rt *router) checkChoice(c choice) (isDecided bool, _ *client.Error) {
	if e := rt.catalog.entries[c.name]; e != nil {
		abilities := rt.catalog.abilitiesOf(e)
		if len(abilities) > 0 && !slices.Contains(abilities, c.ability) {
			return true, client.ErrInvalidJob.Withf("model is %q, which cannot %s: it can %v", c.name, inWords(c.ability), abilities)
		}
		return len(abilities) > 0, nil
	}
	suiting := rt.catalog.suiting(c.ability)
	if len(suiting) == 0 {
		if others := rt.present(rt.catalog.suiting("")); len(others) > 0 {
			code := client.ErrModelNotFound
			if c.ability == client.See { // the same request without its images would have a model
				code = client.ErrInvalidJob
			}
			return true, code.Withf("no model can %s: the pipeline has %s", inWords(c.ability), strings.Join(others, ", "))
		}
	}
	suiting = rt.present(suiting)
	if c.name != "" && len(suiting) > 1 {
		return true, client.ErrModelNotFound.Withf("there is no model %q: use one of %s", wire.Clip(c.name, 100), strings.Join(suiting, ", "))
	}
	return len(suiting) > 0, nil
}

// checkModel judges a request's choice until that is decided, so that a model which comes later does not fail a job that waits.
func (o *Orchestrator) checkModel(r *request) (err *client.Error) {
	if !r.isModelDecided {
		r.isModelDecided, err = o.router.checkChoice(r.jobs[0].needs.choice)
	}
	return err
}

// isServed reports whether every stage has a worker for a model.
func (rt *router) isServed(name string) bool {
	_, outcome := rt.routeNamed(rt.wholePipeline(name), name)
	return outcome != noWorker
}

// served lists the names of the models for which every stage has a worker. It has the empty name if workers without one do.
func (rt *router) served() []string {
	return slices.DeleteFunc(rt.candidates(choice{}), func(name string) bool { return !rt.isServed(name) })
}

// nameFor returns the name of the model that a job would run on, or wait for. It is empty if that is open.
func (rt *router) nameFor(c choice) string {
	if rt.known(c).name != "" {
		return c.name
	}
	names := rt.candidates(c)
	if i := slices.IndexFunc(names, rt.isServed); i >= 0 {
		return names[i]
	}
	return ""
}

func (o *Orchestrator) describe(name string) client.Model {
	model := client.Model{Name: name, Abilities: slices.Clone(o.catalog.abilitiesOf(o.catalog.entries[name]))}
	for r := range o.replicas {
		if r.state() == "" && !r.unpaired && r.Model == name && r.Context > 0 && (model.Context == 0 || r.Context < model.Context) {
			model.Context = r.Context
		}
	}
	return model
}

// Models lists the models for which every stage has a worker. A job without a name gets the first that suits it.
func (o *Orchestrator) Models() (models []client.Model) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, name := range o.router.served() {
		if name != "" {
			models = append(models, o.describe(name))
		}
	}
	return models
}

// FindModel returns the model that would now run a job with this name and need. The error is the one that the job would end with.
func (o *Orchestrator) FindModel(name string, ability client.Ability) (client.Model, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := choice{name, ability}
	if _, err := o.router.checkChoice(c); err != nil {
		return client.Model{}, err
	}
	switch name = o.router.nameFor(c); {
	case name == "":
		return client.Model{}, client.ErrNoWorker.Withf("no worker has loaded a model yet")
	case !o.router.isServed(name):
		n := o.router.wholePipeline(name)
		n.choice = c
		return client.Model{}, client.ErrNoWorker.Withf("%s", o.router.whyNoRoute(n))
	}
	return o.describe(name), nil
}

// Model returns the model that a job without a name would run on, and the context in tokens that every worker of it
// has. The name is empty while there is none.
func (o *Orchestrator) Model() (name string, context int) {
	model, _ := o.FindModel("", client.Generate)
	return model.Name, model.Context
}
