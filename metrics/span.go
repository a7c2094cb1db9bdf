package metrics

import (
	"slices"
	"time"
)

// instant is nanoseconds since 1970. Zero means none.
type instant int64

// minus goes back by a reported time, of a year at most.
func (t instant) minus(ms float64) instant {
	const yearMS = 365 * 24 * 3600e3
	return t - instant(min(measured(ms), yearMS)*float64(time.Millisecond))
}

// span is the time between two instants.
type span struct{ Start, End instant }

func (s span) ms() float64 { return Milliseconds(time.Duration(s.End - s.Start)) }

// cover widens s to include other.
func (s *span) cover(other span) {
	switch {
	case other == span{}:
	case *s == span{}:
		*s = other
	default:
		*s = span{min(s.Start, other.Start), max(s.End, other.End)}
	}
}

func (s span) shifted(by instant) span {
	if s == (span{}) {
		return s
	}
	return span{s.Start + by, s.End + by}
}

// busyMeter measures the union of spans that arrive in the order of their ends,
// so that a step which eight jobs shared counts once.
type busyMeter struct {
	stretches []stretch // disjoint, oldest first
}

// stretch is a span with the busy time in it, which is all of it unless old
// stretches were folded into it.
type stretch struct {
	span
	busyMS, busyBeforeMS float64
}

const maxStretches = 1024

// add returns the length of the union so far, in milliseconds.
func (m *busyMeter) add(s span) float64 {
	for len(m.stretches) > 0 && m.stretches[len(m.stretches)-1].Start >= s.Start {
		m.stretches = m.stretches[:len(m.stretches)-1]
	}
	before := 0.0
	if len(m.stretches) > 0 {
		last := &m.stretches[len(m.stretches)-1]
		if last.End > s.Start {
			last.busyMS *= span{last.Start, s.Start}.ms() / last.ms()
			last.End = s.Start
		}
		before = last.busyBeforeMS + last.busyMS
	}
	m.stretches = append(m.stretches, stretch{s, s.ms(), before})
	if len(m.stretches) > maxStretches {
		// Fold the older half into one. Only a span that starts inside it is inexact.
		kept := m.stretches[maxStretches/2]
		m.stretches[0] = stretch{span{m.stretches[0].Start, kept.Start}, kept.busyBeforeMS, 0}
		m.stretches = slices.Delete(m.stretches, 1, maxStretches/2)
	}
	return before + s.ms()
}
