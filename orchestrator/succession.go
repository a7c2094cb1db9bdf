package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/client"
)

// Vectors and scores of different models look alike and cannot be compared. So a model that embeds or reranks keeps its place in
// the order of models while its workers are gone, and across restarts, until an operator gives that place to another.

func isEncoding(ability client.Ability) bool {
	return ability == client.Embed || ability == client.Rerank
}

// lead puts some models before all others with an ability, whether or not their workers have been heard.
func (c *catalog) lead(ability client.Ability, names []string) {
	if c.leading == nil {
		c.leading = map[client.Ability][]string{}
	}
	c.leading[ability] = slices.DeleteFunc(slices.Clone(names), func(name string) bool { return c.remember(name) == nil })
}

// leaders returns the names from lead, without any that workers have since given to another kind of model.
func (c *catalog) leaders(ability client.Ability) []string {
	return slices.DeleteFunc(slices.Clone(c.leading[ability]), func(name string) bool {
		declared := c.entries[name].declared
		return declared != nil && !slices.Contains(declared, ability)
	})
}

// Prefer makes the named models the first that embed, or the first that rerank. They replace the order from before a restart.
func (o *Orchestrator) Prefer(ability client.Ability, names []string) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.catalog.lead(ability, names)
	o.schedule()
}

func (o forQueue) ShareOrder(stored map[client.Ability][]string) map[client.Ability][]string {
	o.mu.Lock()
	defer o.mu.Unlock()
	isRetired := func(name string) bool { return slices.Contains(o.config.RetiredModels, name) }
	order := map[client.Ability][]string{}
	for _, ability := range []client.Ability{client.Embed, client.Rerank} {
		if _, isSet := o.catalog.leading[ability]; !isSet && stored[ability] != nil {
			o.catalog.lead(ability, slices.DeleteFunc(slices.Clone(stored[ability]), isRetired))
		}
		if names := o.catalog.suiting(ability); len(names) > 0 {
			order[ability] = names
		}
	}
	return order
}
