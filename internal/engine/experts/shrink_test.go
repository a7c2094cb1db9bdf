package experts

import "testing"

// watchedMoves calls before ahead of each move.
type watchedMoves struct {
	storage
	before func()
}

func (m watchedMoves) move(p *pool, to, from int) error {
	m.before()
	return m.storage.move(p, to, from)
}

func TestTheCacheAnswersWhileItMovesExperts(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	c := f.open(t, 6*f.slot, Options{Prefetch: Off, Policy: "lru"})
	for expert := int32(0); expert < 6; expert += 2 {
		f.step(t, c, route(c.NewJob(), true, 0, expert, expert+1))
	}
	moves := 0
	c.mu.Lock()
	c.ram.storage = watchedMoves{c.ram.storage, func() {
		moves++
		must(t, c.Err()) // which takes the lock
	}}
	c.mu.Unlock()
	if !c.Resize(2*f.slot) || moves != 2 {
		t.Errorf("shrinking to the last two experts took %d moves", moves)
	}
	f.step(t, c, route(c.NewJob(), true, 0, 4, 5))
}
