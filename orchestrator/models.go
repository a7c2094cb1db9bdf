package orchestrator

import (
	"cmp"
	"slices"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
)

const sightAdvice = "If a model should see images, the server's log says why it does not: it needs its mmproj file, " +
	"and either enough --memory or --vision on"

func inWords(abilities ...client.Ability) string {
	words := make([]string, len(abilities))
	for i, ability := range abilities {
		words[i] = string(ability)
		if ability == client.See {
			words[i] = "see images"
		}
	}
	return strings.Join(words, " and ")
}

// known drops a name that the pipeline has never had. Jobs whose known choices are equal wait for the same workers.
func (rt *router) known(c parse.Choice) parse.Choice {
	if rt.catalog.entries[c.Name] == nil {
		c.Name = ""
	}
	return c
}

// candidates lists the names of the models that a job may run on, the best first. The empty name is for workers that have none.
// The zero choice asks whether any job could run.
func (rt *router) candidates(c parse.Choice) []string {
	if rt.known(c).Name != "" {
		return []string{c.Name}
	}
	names := rt.catalog.suiting(c.Ability)
	if rt.catalog.keepsFirstPlace(c.Ability, names) { // no other model may stand in
		return names[:min(len(names), 1)]
	}
	// The workers of one process are heard in any order. A job does not pass over a model whose worker is yet to be heard.
	isComing := func(name string) bool { return rt.catalog.entries[name].position == noPosition && rt.isPresent(name) }
	if i := slices.IndexFunc(names, isComing); i >= 0 && c.Ability != "" {
		return names[:i+1]
	}
	if c.Ability == "" || c.Ability == client.Generate {
		names = append(names, "")
	}
	return names
}

// present leaves out the models that no worker has now, unless they are expected.
func (rt *router) present(names []string) []string {
	return slices.DeleteFunc(names, func(name string) bool { return !rt.isPresent(name) && !rt.catalog.isExpected(name) })
}

func (rt *router) isPresent(name string) bool {
	if e := rt.catalog.entries[name]; e != nil && e.listings > 0 {
		return true
	}
	return slices.ContainsFunc(rt.pools, func(p *pool) bool { return p.key.model == name })
}

// checkChoice refuses a choice that no model answers. Until isDecided, the workers that come may change its verdict,
// even if that is an error.
func (rt *router) checkChoice(c parse.Choice) (isDecided bool, _ *client.Error) {
	if e := rt.catalog.entries[c.Name]; e != nil {
		abilities := rt.catalog.abilitiesOf(e)
		if len(abilities) > 0 && !slices.Contains(abilities, c.Ability) {
			if c.Ability == client.See && slices.Contains(abilities, client.Generate) { // a worker with an mmproj file may yet come
				return false, client.ErrInvalidJob.Withf("model is %q, which takes only text on this server. %s", c.Name, sightAdvice)
			}
			return true, client.ErrInvalidJob.Withf("model is %q, which cannot %s: it can only %s",
				c.Name, inWords(c.Ability), inWords(abilities...))
		}
		return len(abilities) > 0, nil
	}
	suiting := rt.catalog.suiting(c.Ability)
	if len(suiting) == 0 {
		if others := rt.present(rt.catalog.suiting("")); len(others) > 0 {
			list := strings.Join(others, ", ")
			if c.Ability == client.See { // the same request without its images would have a model
				return false, client.ErrInvalidJob.Withf("no model can see images: the pipeline has %s. %s", list, sightAdvice)
			}
			return false, client.ErrModelNotFound.Withf("no model can %s: the pipeline has %s", c.Ability, list)
		}
	}
	if !isEncoding(c.Ability) {
		suiting = rt.present(suiting)
	}
	if c.Name != "" && len(suiting) > 1 {
		return true, client.ErrModelNotFound.Withf("there is no model %q: use one of %s", wire.Clip(c.Name, 100), rt.listModels(suiting))
	}
	return len(suiting) > 0, nil
}

func (rt *router) listModels(names []string) string {
	for i, name := range names {
		if !rt.isPresent(name) {
			names[i] += " (which has no worker now)"
		}
	}
	return strings.Join(names, ", ")
}

// checkModel judges a request's choice until that is decided, so that a model which comes later does not fail a job that waits.
// A queued job takes only a final refusal: its model's worker may be the next to be heard, however long that takes.
func (o *Orchestrator) checkModel(r *request) (err *client.Error) {
	if r.isModelDecided {
		return nil
	}
	r.isModelDecided, err = o.router.checkChoice(r.jobs[0].needs.choice)
	if err == nil || r.isModelDecided || !r.origin.Queued {
		return err
	}
	if !r.warnedOfModel {
		r.warnedOfModel = true
		o.config.Log.Warn("a queued job waits for a model that suits it: start one, or cancel the job", "job", r.jobs[0].ID,
			"reason", err.Message)
	}
	return nil
}

// isServed reports whether every stage has a worker for a model.
func (rt *router) isServed(name string) bool {
	_, outcome := rt.routeNamed(rt.wholePipeline(name), name)
	return outcome != noWorker
}

func (rt *router) isServedWithImages(name string) bool {
	_, outcome := rt.routeNamed(needs{stages: len(rt.stages), encodes: true, choice: parse.Choice{Ability: client.See}}, name)
	return outcome != noWorker
}

// lacksWorkers reports whether a job could not run even if it started afresh.
func (rt *router) lacksWorkers(j *job) bool {
	n := j.needs
	_, outcome := rt.route(needs{stages: n.stages, encodes: n.encodes, choice: n.choice, onlyTokenizes: n.onlyTokenizes})
	return outcome == noWorker
}

// served lists the names of the models for which every stage has a worker. It has the empty name if workers without one do.
func (rt *router) served() []string {
	return slices.DeleteFunc(rt.candidates(parse.Choice{}), func(name string) bool { return !rt.isServed(name) })
}

// awaitedBy is nameFor for the record of a job that has had no workers. If only one model has ever suited it, that is its model.
func (rt *router) awaitedBy(c parse.Choice) string {
	if suiting := rt.catalog.suiting(c.Ability); len(suiting) == 1 {
		return cmp.Or(rt.nameFor(c), suiting[0])
	}
	return rt.nameFor(c)
}

// nameFor returns the name of the model that a job would run on, or wait for. It is empty if that is open.
func (rt *router) nameFor(c parse.Choice) string {
	if rt.known(c).Name != "" {
		return c.Name
	}
	names := rt.candidates(c)
	if rt.catalog.keepsFirstPlace(c.Ability, names) && len(names) > 0 {
		return names[0]
	}
	if c.Ability == client.See {
		if i := slices.IndexFunc(names, rt.isServedWithImages); i >= 0 {
			return names[i]
		}
	}
	if i := slices.IndexFunc(names, rt.isServed); i >= 0 {
		return names[i]
	}
	return ""
}

func (rt *router) resolve(c parse.Choice) parse.Choice {
	return parse.Choice{Name: rt.nameFor(c), Ability: c.Ability}
}

// plainest is the choice of a model's job that needs the fewest stages.
func (rt *router) plainest(name string) parse.Choice {
	abilities := rt.catalog.abilitiesOf(rt.catalog.entries[name])
	if len(abilities) > 0 && !slices.Contains(abilities, client.Generate) {
		return parse.Choice{Name: name, Ability: abilities[0]}
	}
	return parse.Choice{Name: name, Ability: client.Generate}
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

// readiness says of each model that is configured, or that a worker has had, whether every stage has a worker for it.
func (o *Orchestrator) readiness() map[string]bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	isReady := map[string]bool{}
	for _, name := range append(o.catalog.suiting(""), o.config.ModelNames...) {
		isReady[name] = o.router.isPresent(name) && o.router.isServed(name)
	}
	return isReady
}

// Models lists the models that are expected, or for which every stage has a worker. A job without a name gets the first that suits it.
func (o *Orchestrator) Models() (models []client.Model) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, name := range o.router.offered() {
		models = append(models, o.describe(name))
	}
	return models
}

// FindModel returns the model that would now run a job with this name and need. The error is the one that the job would end with.
func (o *Orchestrator) FindModel(name string, ability client.Ability) (client.Model, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	c := parse.Choice{Name: name, Ability: ability}
	if _, err := o.router.checkChoice(c); err != nil {
		return client.Model{}, err
	}
	switch name = o.router.nameFor(c); {
	case name == "":
		return client.Model{}, client.ErrNoWorker.Withf("no worker has loaded a model yet")
	case !o.catalog.isExpected(name) && !o.router.isServed(name):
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
