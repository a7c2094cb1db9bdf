package experts

import "time"

// stopwatch runs while anyone uses it, so that waits which overlap count once.
type stopwatch struct {
	users int
	since time.Time
	total time.Duration
}

func (s *stopwatch) start() {
	s.read()
	s.users++
}

func (s *stopwatch) stop() {
	s.read()
	s.users--
}

// read returns how long it has run in all.
func (s *stopwatch) read() time.Duration {
	now := time.Now()
	if s.users > 0 {
		s.total += now.Sub(s.since)
	}
	s.since = now
	return s.total
}
