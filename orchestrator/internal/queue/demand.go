package queue

import (
	"hash/crc32"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/parse"
)

// demand is a job's choice of model in a fixed size, since senders choose the names. The zero value is for a job not read yet.
type demand struct {
	Model   uint32 `json:"model_crc32"`
	Ability uint8  `json:"ability"` // its place in abilities, from 1
}

// abilities has the order in which stubs store them.
func abilities() []client.Ability {
	return []client.Ability{client.Generate, client.See, client.Embed, client.Rerank}
}

func hashOfName(name string) uint32 { return crc32.ChecksumIEEE([]byte(name)) }

func demandOf(c parse.Choice) demand {
	return demand{Model: hashOfName(c.Name), Ability: uint8(slices.Index(abilities(), c.Ability) + 1)}
}

// demandIn returns the demand of a message of the queue. s is its stub, or nil.
func demandIn(body []byte, s *stub) demand {
	if s != nil && s.Demand.Ability >= 1 && int(s.Demand.Ability) <= len(abilities()) {
		return s.Demand
	}
	return demandOf(parse.ChoiceIn(body))
}

// setDemand starts to count an entry, unless it has ended or is counted. The caller holds mu.
func (x *index) setDemand(e *entry, d demand) {
	if e.demand == (demand{}) && !e.ended {
		e.demand = d
		x.countDemand(d, +1)
	}
}

// countDemand needs mu.
func (x *index) countDemand(d demand, change int) {
	if d == (demand{}) {
		return
	}
	if x.demands == nil {
		x.demands = map[demand]int{}
	}
	x.demands[d] += change
	if x.demands[d] == 0 {
		delete(x.demands, d)
	}
}

// CountByChoice counts the jobs that have no result, whichever orchestrator has them. A name that is not among names counts as
// none. A job that another orchestrator has ended is counted until the monitor's next round.
func (q *Queue) CountByChoice(names []string) (counts map[parse.Choice]int, isKnown bool) {
	byHash := map[uint32]string{}
	for _, name := range names {
		byHash[hashOfName(name)] = name
	}
	counts = map[parse.Choice]int{}
	q.index.mu.Lock()
	defer q.index.mu.Unlock()
	for d, jobs := range q.index.demands {
		counts[parse.Choice{Name: byHash[d.Model], Ability: abilities()[d.Ability-1]}] += jobs
	}
	return counts, q.storage.Load() != nil
}
