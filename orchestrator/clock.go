package orchestrator

import "time"

// remoteClock estimates how far a worker's clock is ahead of the orchestrator's, as NTP does: an
// answer was sent halfway through its round trip, and the shortest trip gives the best estimate.
type remoteClock struct {
	offsetNS    int64
	roundTripNS int64 // of the sample behind offsetNS
	samples     int
}

// guess makes do with one announcement until there is a sample. Its delay is unknown, so only a
// gross difference counts.
func (c *remoteClock) guess(theirNS, ourNS int64) {
	if difference := theirNS - ourNS; theirNS != 0 && time.Duration(difference).Abs() > time.Second {
		c.offsetNS = difference
	}
}

func (c *remoteClock) wantsSample() bool { return c.samples < 4 }

func (c *remoteClock) sample(askedNS, theirNS, answeredNS int64) {
	roundTripNS := answeredNS - askedNS
	c.samples++
	c.roundTripNS += c.roundTripNS / 4 // clocks drift, so an old sample loses its lead
	if c.samples > 1 && roundTripNS > c.roundTripNS {
		return
	}
	c.offsetNS, c.roundTripNS = theirNS-askedNS-roundTripNS/2, roundTripNS
	if askedNS <= theirNS && theirNS <= answeredNS {
		c.offsetNS = 0 // the sample fits equal clocks, and on one host they are
	}
}

// ours converts one of the worker's times to the orchestrator's clock.
func (c *remoteClock) ours(theirNS int64) int64 { return theirNS - c.offsetNS }
