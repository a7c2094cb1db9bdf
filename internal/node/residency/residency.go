// Package residency keeps the models of one process within one memory budget. Each is loaded for its first job, and an idle one is
// unloaded when another needs its memory. It knows nothing of what a model is.
package residency

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/wire/wait"
)

// idlePoll is how often a waiting job looks whether a model has become idle.
const idlePoll = 100 * time.Millisecond

// ErrClosed ends the waits of a set that is closed.
var ErrClosed = errors.New("the process is stopping")

// Model is what a set loads and unloads. Load and Unload are called in turn, and never together.
type Model interface {
	// Load takes at most the model's share of memory. After an error it holds none, and the next job tries again.
	Load(ctx context.Context) error
	// Unload returns once the system has the memory back.
	Unload()
	// IsIdle reports whether a loaded model keeps nothing for a job that is between two holds, or for a client. Only then is it
	// unloaded. IsPinned reports whether it stays so until a client sends more jobs. Neither may block.
	IsIdle() bool
	IsPinned() bool
}

type state int

const (
	unloaded state = iota
	loading
	loaded
	unloading
)

// Set is the models of one process. It is safe for concurrent use.
type Set struct {
	ctx        context.Context
	stop       context.CancelFunc
	goroutines sync.WaitGroup

	mu        sync.Mutex
	changed   wait.Cond
	slots     []*Slot
	freeBytes int64     // of the memory that is not reserved
	waiting   []*waiter // in order of arrival
	uses      int
	isFrozen  bool // no job may start a load or an unload; see Freeze
}

// Slot is one model's place in a set. Set.mu guards it.
type Slot struct {
	set   *Set
	model Model
	share Share

	state   state
	holds   int
	lastUse int
}

type waiter struct {
	slot       *Slot
	isUnderWay bool
	isGiven    bool
	err        error
}

// New returns an empty set, which the caller must Close.
func New(totalBytes int64) *Set {
	s := &Set{freeBytes: totalBytes}
	s.ctx, s.stop = context.WithCancel(context.Background())
	return s
}

// Add gives a model a share from [Divide]. All must be added before the first Hold.
func (s *Set) Add(model Model, share Share) *Slot {
	slot := &Slot{set: s, model: model, share: share}
	s.slots = append(s.slots, slot)
	if share.IsReserved {
		s.freeBytes -= share.Bytes
	}
	return slot
}

// Hold returns once the model is loaded, and keeps it so until release. Jobs get memory in the order in which they ask, so a busy
// model cannot starve another. A job that is under way does not wait for a loaded model, since it may be what keeps that busy.
func (slot *Slot) Hold(ctx context.Context, isUnderWay bool) (release func(), err error) {
	s, w := slot.set, &waiter{slot: slot, isUnderWay: isUnderWay}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting = append(s.waiting, w)
	for s.advance(); !w.isGiven && w.err == nil; s.advance() {
		changed := s.changed.Changed()
		s.mu.Unlock()
		select {
		case <-changed:
		case <-time.After(idlePoll):
		case <-ctx.Done():
		}
		s.mu.Lock()
		if ctx.Err() != nil && !w.isGiven {
			w.err = context.Cause(ctx)
		}
	}
	if !w.isGiven {
		return nil, w.err
	}
	return slot.release, nil
}

func (slot *Slot) release() {
	s := slot.set
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.holds--
	s.uses++
	slot.lastUse = s.uses
	s.advance()
}

// advance gives the waiting jobs their holds, and starts the loads and unloads that they need.
func (s *Set) advance() {
	// Once a job waits for memory, later ones may neither take it, nor keep busy a model that could give it.
	isShort := false
	for _, w := range s.waiting {
		switch slot := w.slot; {
		case w.err != nil:
		case s.ctx.Err() != nil:
			w.err = ErrClosed
		case slot.state == loaded && (!isShort || slot.share.IsReserved || w.isUnderWay || slot.model.IsPinned()):
			w.isGiven = true
			slot.holds++
		case slot.state == unloading:
			isShort = true
		case slot.state != unloaded || s.isFrozen:
		case slot.share.IsReserved || !isShort && slot.share.Bytes <= s.freeBytes:
			s.load(slot)
		case !isShort:
			isShort = true
			s.makeRoom(slot.share.Bytes)
		}
	}
	before := len(s.waiting)
	s.waiting = slices.DeleteFunc(s.waiting, func(w *waiter) bool { return w.isGiven || w.err != nil })
	if len(s.waiting) < before {
		s.changed.Broadcast()
	}
}

// makeRoom unloads the idle model that was used longest ago, unless the unloads under way free enough.
func (s *Set) makeRoom(neededBytes int64) {
	var oldest *Slot
	for _, slot := range s.slots {
		switch {
		case slot.state == unloading:
			neededBytes -= slot.share.Bytes
		case slot.state != loaded || slot.share.IsReserved || slot.holds > 0 || !slot.model.IsIdle():
		case oldest == nil || slot.lastUse < oldest.lastUse:
			oldest = slot
		}
	}
	if oldest != nil && neededBytes > s.freeBytes {
		s.unload(oldest)
	}
}

// unreservedBytes is what the model takes of Set.freeBytes.
func (slot *Slot) unreservedBytes() int64 {
	if slot.share.IsReserved {
		return 0
	}
	return slot.share.Bytes
}

// load runs beside the job that asked for it, so that other jobs do not lose the load if that one is cancelled.
func (s *Set) load(slot *Slot) {
	slot.state = loading
	s.freeBytes -= slot.unreservedBytes()
	s.goroutines.Go(func() {
		err := slot.model.Load(s.ctx)
		s.mu.Lock()
		defer s.mu.Unlock()
		slot.state = loaded
		if err != nil {
			slot.state = unloaded
			s.freeBytes += slot.unreservedBytes()
		}
		// All that have waited for the model get it now. Otherwise two busy models would be loaded for one job at a time.
		for _, w := range s.waiting {
			if w.slot == slot && w.err == nil {
				w.isGiven, w.err = err == nil, err
				if w.isGiven {
					slot.holds++
				}
			}
		}
		s.waiting = slices.DeleteFunc(s.waiting, func(w *waiter) bool { return w.slot == slot })
		s.changed.Broadcast()
		s.advance()
	})
}

func (s *Set) unload(slot *Slot) {
	slot.state = unloading
	s.goroutines.Go(func() {
		slot.model.Unload()
		s.mu.Lock()
		defer s.mu.Unlock()
		slot.state = unloaded
		s.freeBytes += slot.unreservedBytes()
		s.changed.Broadcast()
		s.advance()
	})
}

// IsMoving reports whether a model is being loaded or unloaded.
func (s *Set) IsMoving() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.isMoving()
}

func (s *Set) isMoving() bool {
	return slices.ContainsFunc(s.slots, func(slot *Slot) bool { return slot.state == loading || slot.state == unloading })
}

// Close unloads every model. No job may still use one.
func (s *Set) Close() {
	s.mu.Lock()
	s.stop()
	s.advance()
	s.mu.Unlock()
	s.goroutines.Wait()
	for _, slot := range s.slots {
		s.mu.Lock()
		isLoaded := slot.state == loaded
		slot.state = unloaded
		s.mu.Unlock()
		if isLoaded {
			slot.model.Unload()
		}
	}
}
