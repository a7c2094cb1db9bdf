// Package pace keeps what a process sends within what the link and the receiver can take.
//
// NATS takes all that is published, queues it in front of the slowest link, and drops a connection whose queue grows
// too long. Heartbeats wait in the same queue. So all that goes to one receiver shares a congestion [Window], which
// follows the link's speed and keeps that queue short. The receiver tells its senders how much of its [Room] is free.
package pace

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// MinPieceBytes is what a sender may always send, however full the receiver is. So a transfer that nobody reads cannot block
	// the others.
	MinPieceBytes = 8 << 10
	// MaxPieceBytes fits NATS's default payload limit of 1 MiB with its header.
	MaxPieceBytes = 512 << 10

	minWindowBytes, firstWindowBytes, maxWindowBytes = 32 << 10, 64 << 10, 3 << 20
	// queueTime is the queueing delay that a window aims to add to its link, at most.
	queueTime = 100 * time.Millisecond
	// maxBaseTrip caps the estimate of the idle link's round trip, which other senders' queues would otherwise inflate.
	maxBaseTrip = 300 * time.Millisecond
	// maxGrowth is the largest factor by which a window may exceed the bytes that were in flight one round trip ago.
	maxGrowth = 4

	// reprobeInterval is how long a blocked sender waits before it probes again, in case the probe was lost.
	reprobeInterval = 400 * time.Millisecond
	// staleAfter is how long sender and receiver trust what they have learned from a probe.
	staleAfter = 10 * time.Second
	// firstAnswerTimeout is how long a receiver has for its first answer. One that gives none is not paced.
	firstAnswerTimeout = 5 * time.Second
	maxProbes          = 256
)

// Unlimited stands for the room of a receiver whose answers give no limit.
const Unlimited = maxWindowBytes

// Window bounds the bytes that are on their way to one receiver. It is safe for concurrent use.
//
// It learns what has arrived from probes, which travel behind the data and which the receiver answers at once, whether
// or not anyone reads the data. NATS keeps the order, so all that was sent before an answered probe has arrived or is
// lost. As in FAST TCP, the window is the measured rate times the round trip that it aims for.
type Window struct {
	sendProbe func() (stamp int64)

	mu         sync.Mutex
	limitBytes int // by the link's speed
	roomBytes  int // by the receiver's last answer
	baseTrip   time.Duration
	// reservedBytes are acquired and not yet sent. The other three are running totals since the window was made.
	reservedBytes                        int
	sentBytes, probedBytes, arrivedBytes int64

	probes                []probe // unanswered, oldest first
	firstProbe, lastProbe time.Time
	answered              bool

	waiters FairQueue[*waiter]
}

type probe struct {
	stamp     int64
	at        time.Time
	sentBytes int64
	// inFlightBytes is the data that was ahead of the probe. It is zero for a repeated probe, which must not resize the window.
	inFlightBytes int
}

type waiter struct {
	sizeBytes int
	admitted  chan struct{}
}

// NewWindow returns a window. sendProbe publishes a probe, and returns the stamp that its answer will carry. Stamps
// must not decrease.
func NewWindow(sendProbe func() (stamp int64)) *Window {
	return &Window{sendProbe: sendProbe, limitBytes: firstWindowBytes, roomBytes: Unlimited, baseTrip: maxBaseTrip}
}

// Acquire waits for its turn to send a message of about sizeBytes. Unless it fails, the caller must call Sent soon.
// A message of any size gets its turn, and small ones get theirs sooner.
func (w *Window) Acquire(ctx context.Context, sizeBytes int) error {
	w.mu.Lock()
	if w.tryAcquire(sizeBytes) {
		w.mu.Unlock()
		return nil
	}
	self := &waiter{sizeBytes, make(chan struct{})}
	w.waiters.Push(self, sizeBytes)
	w.mu.Unlock()

	for {
		select {
		case <-self.admitted:
			return nil
		case <-time.After(reprobeInterval):
			w.Reprobe()
		case <-ctx.Done():
			w.mu.Lock()
			defer w.mu.Unlock()
			if !w.waiters.Remove(func(other *waiter) bool { return other == self }) {
				w.reservedBytes -= sizeBytes
				w.advance()
			}
			return context.Cause(ctx)
		}
	}
}

// TryAcquire is Acquire for a caller that cannot wait. While it fails, call Reprobe from time to time.
func (w *Window) TryAcquire(sizeBytes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.tryAcquire(sizeBytes)
}

func (w *Window) tryAcquire(sizeBytes int) bool {
	if time.Since(w.lastProbe) > staleAfter {
		w.limitBytes = min(w.limitBytes, firstWindowBytes)
		w.probe(0)
	}
	if w.waiters.Len() > 0 || !w.isOpen() {
		return false
	}
	w.reservedBytes += sizeBytes
	return true
}

// Sent ends a turn, after the message was published. sizeBytes is its true size, and zero if there was none.
func (w *Window) Sent(acquiredBytes, sizeBytes int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.reservedBytes -= acquiredBytes
	w.sentBytes += int64(sizeBytes)
	w.advance()
}

// IsLong reports whether a message is larger than the window, and so will hold up what follows it.
func (w *Window) IsLong(sizeBytes int) bool {
	if sizeBytes <= firstWindowBytes {
		return false
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return sizeBytes > w.limitBytes
}

// Answered takes the answer to a probe, with the receiver's room. It reports whether the probe was this window's.
func (w *Window) Answered(stamp int64, roomBytes int) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.answered, w.roomBytes = true, min(max(roomBytes, 0), Unlimited)
	var latest probe
	for len(w.probes) > 0 && w.probes[0].stamp <= stamp {
		latest, w.probes = w.probes[0], w.probes[1:]
		w.arrivedBytes = latest.sentBytes
	}
	isOwn := !latest.at.IsZero() && latest.stamp == stamp
	if isOwn {
		w.adapt(latest.inFlightBytes, time.Since(latest.at))
	}
	w.advance()
	return isOwn
}

// adapt resizes the window from one measurement: a probe behind inFlightBytes of data was answered after trip.
func (w *Window) adapt(inFlightBytes int, trip time.Duration) {
	w.baseTrip = min(w.baseTrip, trip)
	if inFlightBytes == 0 {
		return
	}
	aim := w.baseTrip + queueTime
	// The constant term evens out the shares of senders on one link.
	fitting := minWindowBytes + int(float64(inFlightBytes)*min(maxGrowth, float64(aim)/float64(max(trip, 1))))
	if trip <= aim {
		fitting = max(fitting, w.limitBytes) // a quick trip is no reason to shrink the window
	}
	w.limitBytes = min(fitting, maxWindowBytes)
}

// Reprobe probes again, unless that was done a moment ago.
func (w *Window) Reprobe() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if time.Since(w.lastProbe) >= reprobeInterval {
		w.probe(0)
	}
	w.advance()
}

// RoomBytes is how much more the receiver would hold for this sender, as it last said.
func (w *Window) RoomBytes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.roomBytes
}

// PieceBytes is the size into which a sender should cut its data, so that several pieces fit in the window.
func (w *Window) PieceBytes() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.neverAnswers() {
		return MaxPieceBytes
	}
	return min(w.sizeBytes()/4, MaxPieceBytes)
}

func (w *Window) sizeBytes() int { return max(min(w.limitBytes, w.roomBytes), minWindowBytes) }

func (w *Window) inFlightBytes() int { return int(w.sentBytes - w.arrivedBytes) }

func (w *Window) neverAnswers() bool {
	return !w.answered && !w.firstProbe.IsZero() && time.Since(w.firstProbe) > firstAnswerTimeout
}

func (w *Window) isOpen() bool {
	return w.reservedBytes+w.inFlightBytes() < w.sizeBytes() || w.neverAnswers()
}

// advance sends a probe if one is due, and admits the waiters that fit.
func (w *Window) advance() {
	if int(w.sentBytes-w.probedBytes) >= w.sizeBytes()/4 {
		w.probe(w.inFlightBytes())
	}
	for w.waiters.Len() > 0 && w.isOpen() {
		next := w.waiters.Pop()
		w.reservedBytes += next.sizeBytes
		close(next.admitted)
	}
}

func (w *Window) probe(inFlightBytes int) {
	w.lastProbe, w.probedBytes = time.Now(), w.sentBytes
	if w.firstProbe.IsZero() {
		w.firstProbe = w.lastProbe
	}
	if len(w.probes) == maxProbes {
		w.probes = slices.Delete(w.probes, 0, 1) // a later answer covers it
	}
	w.probes = append(w.probes, probe{w.sendProbe(), w.lastProbe, w.sentBytes, inFlightBytes})
}

// isIdle reports whether the window is unused, and its measurements are out of date.
func (w *Window) isIdle() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.reservedBytes == 0 && w.waiters.Len() == 0 && time.Since(w.lastProbe) > 6*staleAfter
}

// Windows holds one window for each receiver. It is safe for concurrent use.
type Windows struct {
	sendProbe func(receiver string) (stamp int64)

	mu      sync.Mutex
	windows map[string]*Window
}

// NewWindows returns an empty set. See NewWindow for sendProbe.
func NewWindows(sendProbe func(receiver string) (stamp int64)) *Windows {
	return &Windows{sendProbe: sendProbe, windows: map[string]*Window{}}
}

// To returns the window to a receiver. Ask again for each message, since a window that is idle for a minute is dropped.
func (s *Windows) To(receiver string) *Window {
	s.mu.Lock()
	defer s.mu.Unlock()
	window := s.windows[receiver]
	if window == nil {
		maps.DeleteFunc(s.windows, func(_ string, other *Window) bool { return other.isIdle() })
		window = NewWindow(func() int64 { return s.sendProbe(receiver) })
		s.windows[receiver] = window
	}
	return window
}
