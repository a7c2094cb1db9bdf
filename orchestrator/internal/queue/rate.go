package queue

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

const rateWindow = 5 * time.Minute

// rateMeter measures how fast all orchestrators together end jobs.
type rateMeter struct{ samples []sample }

type sample struct {
	at             time.Time
	pending, ended uint64
}

func (m *rateMeter) observe(now time.Time, pending, ended uint64) metrics.Backlog {
	m.samples = append(m.samples, sample{now, pending, ended})
	// Drop what is too old, what is from before the stream was made anew, and time with no work.
	for len(m.samples) > 1 {
		oldest, next := m.samples[0], m.samples[1]
		idle := oldest.pending == 0 && next.ended == oldest.ended
		if !idle && now.Sub(oldest.at) <= rateWindow && oldest.ended <= ended {
			break
		}
		m.samples = m.samples[1:]
	}
	backlog := metrics.Backlog{Pending: int64(pending)}
	if oldest := m.samples[0]; pending > 0 && ended > oldest.ended {
		backlog.JobsPerSecond = float64(ended-oldest.ended) / now.Sub(oldest.at).Seconds()
		backlog.FinishSeconds = float64(pending) / backlog.JobsPerSecond
	}
	return backlog
}
