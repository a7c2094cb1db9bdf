package orchestrator

import (
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// An expected model is one whose workers are started when it has jobs. It keeps its name, its abilities and its place in the order
// of models while it has no worker.

func validateExpected(models []client.Model) error {
	if len(models) > wire.MaxModels {
		return fmt.Errorf("at most %d models can be expected (found %d)", wire.MaxModels, len(models))
	}
	for i, m := range models {
		generates := slices.Equal(m.Abilities, []client.Ability{client.Generate}) || slices.Equal(m.Abilities, seeing())
		switch {
		case m.Name == "" || len(m.Name) > wire.MaxModelBytes:
			return fmt.Errorf("an expected model needs a name of 1 to %d bytes", wire.MaxModelBytes)
		case slices.ContainsFunc(models[:i], func(other client.Model) bool { return other.Name == m.Name }):
			return fmt.Errorf("the model %q is expected twice", m.Name)
		case !generates && (len(m.Abilities) != 1 || !isEncoding(m.Abilities[0])):
			return fmt.Errorf("the expected model %q must be able to generate, to generate and see, to embed or to rerank (found %q)",
				m.Name, m.Abilities)
		}
	}
	return nil
}

func seeing() []client.Ability { return []client.Ability{client.Generate, client.See} }

// expect enters the models before any worker is heard, so that they come first.
func (c *catalog) expect(models []client.Model) {
	for _, m := range models {
		c.announce(m.Name, noPosition)
		e := c.entries[m.Name]
		e.expected, e.declared = m.Abilities, slices.Clone(m.Abilities)
	}
}

func (c *catalog) isExpected(name string) bool {
	e := c.entries[name]
	return e != nil && e.expected != nil
}

// keepsFirstPlace reports whether the first of the models that have an ability gets the jobs without a name, even while only others
// have workers.
func (c *catalog) keepsFirstPlace(ability client.Ability, names []string) bool {
	return isEncoding(ability) || ability != "" && len(names) > 0 && c.isExpected(names[0])
}

// offered lists the names of the models that are expected, or for which every stage has a worker.
func (rt *router) offered() []string {
	return slices.DeleteFunc(rt.catalog.suiting(""), func(name string) bool { return !rt.catalog.isExpected(name) && !rt.isServed(name) })
}

// whyNothingIsServed does not ask for a worker where none is meant to run.
func (o *Orchestrator) whyNothingIsServed() string {
	hasWorker := func(name string) bool { return o.router.isPresent(name) || o.router.hasAutoWorker(name) }
	if len(o.config.ExpectedModels) > 0 && !slices.ContainsFunc(o.catalog.suiting(""), hasWorker) && o.faultsOfParts() == "" {
		return "no worker runs: the workers of the expected models are started on demand"
	}
	return o.router.whyNoRoute(o.router.wholePipeline(""))
}

// noWorkerTimeout is how long a direct job may wait while some stage has no worker for it.
func (o *Orchestrator) noWorkerTimeout(j *job) time.Duration {
	if len(o.config.ExpectedModels) > 0 && o.catalog.isExpected(o.router.nameFor(j.needs.choice)) {
		return o.config.ColdStartTimeout
	}
	return o.config.NoWorkerTimeout
}
