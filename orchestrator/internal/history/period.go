package history

import (
	"cmp"
	"slices"
	"time"
)

// period keeps pageJobs of the jobs that ended in it. Each kind of job has an equal right to that room, and keeps its slowest. So
// a flood of one kind, such as cancelled jobs or those of a batch, pushes out only its own.
type period struct {
	start      time.Time
	number     int
	groups     []group
	count      int
	hasChanged bool
}

type kind struct{ errorCode, route, model, bottleneck string }

func kindOf(e *entry) kind { return kind{e.ErrorCode, e.Source.Route, e.Model, e.Stats.Bottleneck} }

type group struct {
	kind    kind
	entries []*entry // the slowest first; never empty
}

func (g group) quickest() *entry { return g.entries[len(g.entries)-1] }

func (p *period) add(e *entry) {
	kind := kindOf(e)
	i := slices.IndexFunc(p.groups, func(g group) bool { return g.kind == kind })
	if i < 0 {
		i, p.groups = len(p.groups), append(p.groups, group{kind: kind})
	}
	g := &p.groups[i]
	at, _ := slices.BinarySearchFunc(g.entries, e, slowestFirst)
	g.entries = slices.Insert(g.entries, at, e)
	p.count++
	if p.count <= pageJobs || p.evict() != e {
		p.hasChanged = true
	}
}

// evict removes the quickest job of the largest groups.
func (p *period) evict() *entry {
	largest := 0
	for i, g := range p.groups {
		best := p.groups[largest]
		if cmp.Or(len(g.entries)-len(best.entries), slowestFirst(g.quickest(), best.quickest())) > 0 {
			largest = i
		}
	}
	g := &p.groups[largest]
	evicted := g.quickest()
	g.entries = slices.Delete(g.entries, len(g.entries)-1, len(g.entries))
	if len(g.entries) == 0 {
		p.groups = slices.Delete(p.groups, largest, largest+1)
	}
	p.count--
	return evicted
}

func (p *period) entries() []*entry {
	entries := make([]*entry, 0, p.count)
	for _, g := range p.groups {
		entries = append(entries, g.entries...)
	}
	return entries
}
