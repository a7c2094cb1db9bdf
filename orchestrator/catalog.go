package orchestrator

import (
	"math"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// catalog has every name of a model that was ever announced or configured. No other model answers a job with such a name.
type catalog struct {
	entries map[string]*catalogEntry
	// announced has the entries that some worker has had, in the order in which they were first heard.
	announced []*catalogEntry
	// leading has the names that come before those, for an ability. Each has an entry.
	leading map[client.Ability][]string
}

type catalogEntry struct {
	name string
	// declared has each ability that some live worker lists for the model. It stays when the last of them goes.
	declared []client.Ability
	// listings counts the live workers that list the model, and listed those that list each ability.
	listings int
	listed   counts[client.Ability]
	// position is the first stage that has had a replica with the name, or noPosition.
	position int
	// expected has the abilities that the operator gave it, if it is an expected model.
	expected []client.Ability
}

const noPosition = math.MaxInt

// remember returns a name's entry. It is nil if the name is empty or too long, or the catalog is full.
func (c *catalog) remember(name string) *catalogEntry {
	if c.entries[name] == nil && name != "" && len(name) <= wire.MaxModelBytes && len(c.entries) < 2*wire.MaxModels {
		if c.entries == nil {
			c.entries = map[string]*catalogEntry{}
		}
		c.entries[name] = &catalogEntry{name: name, position: noPosition}
	}
	return c.entries[name]
}

// announce notes that a worker has a model at a position.
func (c *catalog) announce(name string, position int) {
	e := c.remember(name)
	if e == nil {
		return
	}
	if !slices.Contains(c.announced, e) {
		c.announced = append(c.announced, e)
	}
	e.position = min(e.position, position)
}

// declare counts the models that a worker lists, with a change of +1. With -1 it takes them back.
func (c *catalog) declare(models []client.Model, change int) {
	for _, model := range models {
		c.announce(model.Name, noPosition)
		e := c.entries[model.Name]
		if e == nil {
			continue
		}
		e.listings += change
		for _, ability := range model.Abilities {
			e.listed.add(ability, change)
			if !slices.Contains(e.declared, ability) {
				e.declared = append(e.declared, ability)
			}
		}
		if len(e.listed) > 0 {
			e.declared = slices.DeleteFunc(e.declared, func(a client.Ability) bool { return e.listed[a] == 0 })
		}
	}
}

// abilitiesOf is empty for a name that only later stages have, such as that of a voice behind a language model. No job can
// choose that. e may be nil.
func (c *catalog) abilitiesOf(e *catalogEntry) []client.Ability {
	switch {
	case e == nil:
		return nil
	case slices.Contains(e.expected, client.See): // its first worker may be one that reads no images
		return e.expected
	case e.position > 0 && e.position != noPosition && slices.Contains(e.declared, client.See):
		// The encoder hands its rows to the pipeline's first stage, and that is not the model's.
		return slices.DeleteFunc(slices.Clone(e.declared), func(a client.Ability) bool { return a == client.See })
	case e.declared != nil:
		return e.declared
	case e.position == noPosition || slices.ContainsFunc(c.announced, func(other *catalogEntry) bool { return other.position < e.position }):
		return nil
	}
	return []client.Ability{client.Generate}
}

// suiting lists the names of the models that have an ability, whether or not they have workers. An empty ability stands for any.
func (c *catalog) suiting(ability client.Ability) (names []string) {
	names = c.leaders(ability)
	leaders := names
	for _, e := range c.announced {
		abilities := c.abilitiesOf(e)
		suits := slices.Contains(abilities, ability) || ability == "" && len(abilities) > 0
		if suits && !slices.Contains(leaders, e.name) {
			names = append(names, e.name)
		}
	}
	return names
}

// mayServe reports whether a replica at a position may work on a job of the named model. In later stages, a replica whose name no
// job can choose serves any model that its fingerprint fits.
func (c *catalog) mayServe(r *replica, position int, name string) bool {
	if r.Model == name {
		return true
	}
	if e := c.entries[name]; e != nil && (e.position == position || e.position == noPosition) {
		return false
	}
	return len(c.abilitiesOf(c.entries[r.Model])) == 0
}
