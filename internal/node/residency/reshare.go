package residency

import (
	"cmp"
	"errors"
	"slices"
)

// ErrBusy refuses shares in which the models that are in use do not fit together.
var ErrBusy = errors.New("the models that have jobs or open streams would not fit in memory together")

// Freeze waits for the loads and unloads under way, and lets jobs start none until thaw.
func (s *Set) Freeze() (thaw func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.isFrozen = true
	s.awaitMoves()
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.isFrozen = false
		s.advance()
	}
}

func (s *Set) awaitMoves() {
	for s.isMoving() {
		changed := s.changed.Changed()
		s.mu.Unlock()
		<-changed
		s.mu.Lock()
	}
}

// CheckShares returns ErrBusy if Reshare would now.
func (s *Set) CheckShares(totalBytes int64, shares []Share) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	_, err := s.displacedBy(totalBytes, shares)
	return err
}

// Reshare gives the models of a frozen set other shares from [Divide]. It unloads the idle ones that no longer fit, and then calls
// resize, which must fit the rest to their shares. After an error the shares are as they were.
func (s *Set) Reshare(totalBytes int64, shares []Share, resize func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	displaced, err := s.displacedBy(totalBytes, shares)
	if err != nil {
		return err
	}
	for _, slot := range displaced {
		s.unload(slot)
	}
	s.awaitMoves()
	s.mu.Unlock()
	err = resize()
	s.mu.Lock()
	if err != nil {
		return err
	}
	s.freeBytes = s.freeWith(totalBytes, shares)
	for i, slot := range s.slots {
		slot.share = shares[i]
	}
	return nil
}

// freeWith is what freeBytes would be with other shares. It may be negative.
func (s *Set) freeWith(totalBytes int64, shares []Share) int64 {
	for i, slot := range s.slots {
		if shares[i].IsReserved || slot.state == loaded {
			totalBytes -= shares[i].Bytes
		}
	}
	return totalBytes
}

// displacedBy returns the idle models that must be unloaded for other shares, starting with the one that was used longest ago.
func (s *Set) displacedBy(totalBytes int64, shares []Share) (displaced []*Slot, _ error) {
	freeBytes := s.freeWith(totalBytes, shares)
	for _, slot := range slices.SortedFunc(slices.Values(s.slots), func(a, b *Slot) int { return cmp.Compare(a.lastUse, b.lastUse) }) {
		share := shares[slices.Index(s.slots, slot)]
		if freeBytes < 0 && slot.state == loaded && !share.IsReserved && slot.holds == 0 && slot.model.IsIdle() {
			displaced, freeBytes = append(displaced, slot), freeBytes+share.Bytes
		}
	}
	if freeBytes < 0 {
		return nil, ErrBusy
	}
	return displaced, nil
}
