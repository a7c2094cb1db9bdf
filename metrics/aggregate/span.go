package aggregate

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// instant is nanoseconds since 1970. Zero means none.
type instant int64

// nanoseconds converts a reported time, of a year at most.
func nanoseconds(ms float64) instant {
	const yearMS = 365 * 24 * 3600e3
	return instant(min(values.Measured(ms), yearMS) * float64(time.Millisecond))
}

// span is the time between two instants.
type span struct{ Start, End instant }

func (s span) ms() float64 { return metrics.Milliseconds(s.End - s.Start) }

// cover widens s to include other.
func (s *span) cover(other span) {
	if *s == (span{}) {
		*s = other
	} else if other != (span{}) {
		*s = span{min(s.Start, other.Start), max(s.End, other.End)}
	}
}

func (s span) shifted(by instant) span {
	if s == (span{}) {
		return s
	}
	return span{s.Start + by, s.End + by}
}

// busyMeter measures the union of spans, so that a step which eight jobs shared
// counts once. It remembers the last several hundred spans of work exactly,
// and of the time before them only how busy it was.
type busyMeter struct {
	spans   []span // disjoint, oldest first
	past    span
	pastMS  float64 // the busy part of past
	totalMS float64
}

const maxSpans = 1024

// add returns the length of the union so far, in milliseconds. It never falls.
func (m *busyMeter) add(s span) float64 {
	if overlap := (span{max(s.Start, m.past.Start), min(s.End, m.past.End)}); overlap.End > overlap.Start {
		idleMS := overlap.ms() * max(0, 1-m.pastMS/m.past.ms())
		m.pastMS, m.totalMS = m.pastMS+idleMS, m.totalMS+idleMS
	}
	s.Start = max(s.Start, m.past.End)
	if s.End <= s.Start {
		return m.totalMS
	}

	from, _ := slices.BinarySearchFunc(m.spans, s.Start, func(held span, t instant) int { return cmp.Compare(held.End, t) })
	to, counted := from, instant(0)
	for ; to < len(m.spans) && m.spans[to].Start <= s.End; to++ {
		counted += m.spans[to].End - m.spans[to].Start
		s.cover(m.spans[to])
	}
	m.spans = slices.Replace(m.spans, from, to, s)
	m.totalMS += span{s.Start + counted, s.End}.ms()

	if len(m.spans) > maxSpans {
		for _, old := range m.spans[:maxSpans/2] {
			m.past.cover(old)
			m.pastMS += old.ms()
		}
		m.spans = slices.Delete(m.spans, 0, maxSpans/2)
	}
	return m.totalMS
}
