package ring

import (
	"slices"

	"github.com/sluice/sluice/internal/engine/model"
)

// Every part keeps a table for each sequence, from its first pass to its end, so that a pass does not grow with the context.
//
// Changes travel as commands. They cannot travel in the passes, which overtake each other and lose their dropped segments on the
// way. So a later part may learn of a change before an earlier pass arrives. That is safe, since the leader replaces no page that
// a pass in the ring reads.

// table is what all passes of a sequence have in common.
type table struct {
	// pages may list some that have been freed, as by a preemption. No pass reaches those before they are replaced, and a number
	// is never used again.
	pages []uint64
	spans []model.Span
}

type tables map[uint64]table // by sequence

// hasRoomFor reports whether a setPages leaves no gap in its table, and at most so many pages.
func (ts tables) hasRoomFor(c command, mostPages int) bool {
	return c.Kept >= 0 && c.Kept <= len(ts[c.Target].pages) && c.Kept+len(c.Pages) <= mostPages
}

// apply takes a setPages or a setSpans.
func (ts tables) apply(c command) {
	t := ts[c.Target]
	if c.Kind == setPages {
		t.pages = append(t.pages[:c.Kept], c.Pages...)
	} else {
		t.spans = c.Spans
	}
	ts[c.Target] = t
}

// updateTable queues what the followers lack of a segment's pages and spans.
func (l *Leader) updateTable(sequence uint64, s model.Segment) {
	known, kept := l.tables[sequence], 0
	for kept < min(len(known.pages), len(s.Pages)) && known.pages[kept] == l.numbers[s.Pages[kept]] {
		kept++
	}
	change := func(c command) {
		l.tables.apply(c)
		l.queue(c)
	}
	if kept < len(s.Pages) {
		c := command{Kind: setPages, Target: sequence, Kept: kept}
		for _, page := range s.Pages[kept:] {
			c.Pages = append(c.Pages, l.numbers[page])
		}
		change(c)
	}
	if !slices.Equal(known.spans, s.Spans) {
		change(command{Kind: setSpans, Target: sequence, Spans: s.Spans})
	}
}
