package wire

import "time"

// Clock tells Unix time in nanoseconds. It is monotonic: setting the system's clock does not move it.
type Clock struct {
	origin   time.Time
	originNS int64
}

// NewClock returns a clock that is ahead of the system's by skew, which only tests set.
func NewClock(skew time.Duration) Clock {
	now := time.Now()
	return Clock{origin: now, originNS: now.UnixNano() + int64(skew)}
}

func (c Clock) Now() int64 { return c.originNS + int64(time.Since(c.origin)) }

// At converts a time that came from time.Now.
func (c Clock) At(t time.Time) int64 { return c.originNS + int64(t.Sub(c.origin)) }

// BeatInterval is how often orchestrators, workers and parts send a heartbeat.
const BeatInterval = 400 * time.Millisecond

// BeatsIn returns how many beats cover d.
func BeatsIn(d time.Duration) int { return int((d + BeatInterval - 1) / BeatInterval) }

// SilenceLimit is how many beats a member may go unheard before it counts as dead. The watcher counts
// its own beats and not seconds, so that one that was paused does not take all others for dead.
type SilenceLimit int

const (
	// PartSilence (1.6 to 2 s) is the limit within a split model. The other limits derive from it.
	PartSilence SilenceLimit = 5
	// MemberSilence (2 to 2.4 s) is an orchestrator's limit for workers, parts and other orchestrators.
	// It is a beat longer, so that the parts of a split model name a lost part first.
	MemberSilence = PartSilence + 1
	// OrchestratorSilence (5 s) is a worker's limit. It is longer since dropping jobs too late costs only their compute.
	OrchestratorSilence = 2*MemberSilence + 1
	// StatsSilence (a minute) shows a worker as down while NATS is out, when an orchestrator counts no beats.
	StatsSilence = 25 * time.Duration(MemberSilence) * BeatInterval
)

// Reached reports whether a member that was last heard at heardBeat counts as dead at beat.
func (l SilenceLimit) Reached(heardBeat, beat int) bool { return beat-heardBeat >= int(l) }

// RemoteClock estimates how far another process's clock is ahead of ours, as NTP does: an
// answer was sent halfway through its round trip, and the shortest trip gives the best estimate.
type RemoteClock struct {
	// Apart says that the other is on another host, so that a sample which fits equal clocks proves nothing.
	Apart bool

	OffsetNS    int64
	roundTripNS int64 // of the sample behind OffsetNS
	samples     int
}

// Guess estimates the offset from one announcement, until there is a sample. The announcement's delay
// is unknown, so a difference of under a second is ignored.
func (c *RemoteClock) Guess(theirNS, ourNS int64) {
	if difference := theirNS - ourNS; theirNS != 0 && time.Duration(difference).Abs() > time.Second {
		c.OffsetNS = difference
	}
}

// WantsSample reports whether the estimate rests on few samples.
func (c *RemoteClock) WantsSample() bool { return c.samples < 4 }

// Sample takes the time that the other gave in answer to a question, and our times of the question and the answer.
func (c *RemoteClock) Sample(askedNS, theirNS, answeredNS int64) {
	roundTripNS := answeredNS - askedNS
	c.samples++
	c.roundTripNS += c.roundTripNS / 4 // clocks drift, so newer samples must win in the end
	if c.samples > 1 && roundTripNS > c.roundTripNS {
		return
	}
	c.OffsetNS, c.roundTripNS = theirNS-askedNS-roundTripNS/2, roundTripNS
	if !c.Apart && askedNS <= theirNS && theirNS <= answeredNS {
		c.OffsetNS = 0 // the sample fits equal clocks, and on one host they are
	}
}

// Ours converts one of the other's times to our clock.
func (c *RemoteClock) Ours(theirNS int64) int64 { return theirNS - c.OffsetNS }

// Theirs converts one of our times to the other's clock.
func (c *RemoteClock) Theirs(ourNS int64) int64 { return ourNS + c.OffsetNS }
