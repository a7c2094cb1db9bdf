package engine

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/ring"
)

// A resize runs on the loop, between layers. KV shrinks first, then the expert cache and the scratch, and only then may any of them
// grow. So the engine never holds more than the larger of the two budgets.
//
// In a split model only the leader knows what the sequences need, and its count of pages must hold for every part. So a follower
// asks it through the ring, and changes its own memory when the answer comes.

var errResizing = errors.New("another resize is under way")

// InUseError refuses a budget whose KV would be too small for the running jobs and the leases.
type InUseError struct {
	Needs          kv.Needs
	Pages, Context int // of the budget
}

func (e *InUseError) Error() string {
	who := "the running jobs"
	if e.Needs.Leases > 0 {
		who = fmt.Sprintf("the open streams (%d), whose KV cannot be computed again, and the running jobs", e.Needs.Leases)
	}
	if e.Context < e.Needs.Context {
		return fmt.Sprintf("the context would have %d tokens, and %s need %d", e.Context, who, e.Needs.Context)
	}
	return fmt.Sprintf("the KV would hold %d tokens, and %s need %d", e.Pages*kv.PagePositions, who, e.Needs.Pages*kv.PagePositions)
}

func checkNeeds(limits ring.PartInfo, needs kv.Needs) error {
	if limits.Pages < needs.Pages || limits.Context < needs.Context {
		return &InUseError{needs, limits.Pages, limits.Context}
	}
	return nil
}

type resize struct {
	sizes  planner.Sizes
	budget planner.Budget
	done   chan error
}

// Sizes returns those of the start, or of the last resize.
func (e *Engine) Sizes() planner.Sizes {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.sizes
}

// Replan returns the budget that Resize would choose, whatever jobs are running, and without its headroom.
func (e *Engine) Replan(sizes planner.Sizes) (planner.Budget, error) { return e.replan(sizes, false) }

func (e *Engine) replan(sizes planner.Sizes, measuresHeadroom bool) (planner.Budget, error) {
	budget, err := e.hardware.Replan(sizes, measuresHeadroom)
	if err == nil || !budget.HasHead {
		return budget, err
	}
	// A start would rather drop the prediction head than refuse. This engine cannot, so the head takes from the expert cache.
	if headless, _, _ := describe(e.file, e.config); e.hardware.Fits(headless, sizes) { // describe has succeeded before
		sizes.CacheBytes, sizes.CacheShare = 0, 0
		budget, err = e.hardware.Replan(sizes, measuresHeadroom)
	}
	if err != nil {
		return budget, fmt.Errorf("%w, with the prediction head that only a restart unloads", err)
	}
	return budget, nil
}

// Needs returns what the sequences need now. Of a split model's parts, only the leader knows that.
func (e *Engine) Needs() kv.Needs {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.queue.Needs(e.info.Context)
}

// SetLeaseEnd has resizes leave a lease room for so many tokens, until the next call. Zero leaves it only what it has.
func (s *Sequence) SetLeaseEnd(tokens int) {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	s.ticket.LeaseEnd = tokens
}

// CheckResize returns the error that Resize would give for sequences with those needs.
func (e *Engine) CheckResize(sizes planner.Sizes, needs kv.Needs) error {
	budget, err := e.Replan(sizes)
	if err != nil {
		return err
	}
	return checkNeeds(e.partFor(budget), needs)
}

// Resize divides the memory anew, and returns once all beyond the new budget is back with the system. Sequences may be preempted. If
// the batches must shrink, it waits for the chunk under way. After an error the budget is as it was.
func (e *Engine) Resize(sizes planner.Sizes) error {
	budget, err := e.replan(sizes, true)
	if err != nil {
		return err
	}
	if err := e.Err(); err != nil {
		return fmt.Errorf("the engine has failed: %w", err)
	}
	r := &resize{sizes, budget, make(chan error, 1)}
	e.mu.Lock()
	if e.resize != nil {
		e.mu.Unlock()
		return errResizing
	}
	e.resize = r
	e.mu.Unlock()
	e.wake()
	select {
	case err := <-r.done:
		return err
	case <-e.stopped:
		return ErrClosed
	}
}

func (e *Engine) endResize(err error) {
	e.resize.done <- err
	e.resize = nil
}

// runResizes does this engine's resize and answers the followers', unless they must wait for passes to end.
func (e *Engine) runResizes() {
	p := &e.split
	p.isPaused = false
	if e.resize == nil && len(p.asked) == 0 {
		return
	}
	if e.shrinksBatches() && len(e.prefill.calls)+len(p.inFlight) > 0 {
		p.isPaused = p.leader != nil
		return
	}
	for _, limits := range p.asked {
		position, parts := p.positionOf(limits), slices.Clone(p.parts)
		parts[position] = limits
		var unmet kv.Needs
		if inUse := e.fitSequences(e.limitsWith(e.info.Budget, parts)); inUse != nil {
			unmet = inUse.Needs
		} else {
			e.setParts(parts)
		}
		p.leader.AnswerLimits(position, unmet)
	}
	p.asked = nil
	if e.resize == nil {
		return
	}
	if inUse := e.fitSequences(e.limitsWith(e.resize.budget, p.parts)); inUse != nil {
		e.endResize(inUse)
		return
	}
	e.endResize(e.takeBudget())
}

func (e *Engine) shrinksBatches() bool {
	isSmaller := func(next, now ring.PartInfo) bool {
		return next.PrefillRows < now.PrefillRows || next.DecodeRows < now.DecodeRows
	}
	p := &e.split
	return e.resize != nil && isSmaller(e.partFor(e.resize.budget), e.partFor(e.info.Budget)) ||
		slices.ContainsFunc(p.asked, func(limits ring.PartInfo) bool { return isSmaller(limits, p.parts[p.positionOf(limits)]) })
}

// fitSequences makes the KV fit in those limits, or says why it cannot.
func (e *Engine) fitSequences(limits ring.PartInfo) *InUseError {
	needs := e.queue.Needs(e.info.Context)
	if checkNeeds(limits, needs) == nil {
		if e.queue.SetLimit(limits.Pages) {
			return nil
		}
		needs.Pages = e.pager.Pool.Limit - e.pager.Available()
	}
	return &InUseError{needs, limits.Pages, limits.Context}
}

// takeBudget puts the waiting resize into effect. The KV must fit already.
func (e *Engine) takeBudget() error {
	set := func(sizes planner.Sizes, budget planner.Budget) {
		e.sizes, e.info.Budget = sizes, budget
		e.setParts(e.split.parts)
		e.setUpBackground()
	}
	sizes, budget := e.sizes, e.info.Budget
	set(e.resize.sizes, e.resize.budget) // first, since sequences may come and grow while the lock is released
	if err := e.hardware.Resize(e.info.Budget, &e.mu); err != nil {
		set(sizes, budget)
		return err
	}
	e.pager.MakeRoom(0)
	return nil
}

// askLeader starts a follower's resize. If the ring breaks before the answer, the resize starts again, alone or in the next ring.
func (e *Engine) askLeader() {
	follower := e.split.follower
	if e.resize == nil || follower.IsAsking() {
		return
	}
	limits := e.partFor(e.resize.budget)
	e.unlocked(func() {
		follower.AskLimits(limits, func(unmet kv.Needs) error {
			if unmet != (kv.Needs{}) {
				e.endResize(&InUseError{unmet, limits.Pages, limits.Context})
				return nil
			}
			err := e.takeBudget()
			e.endResize(err)
			return err // since the leader counts on the new limits
		})
	})
}

func (p *split) positionOf(part ring.PartInfo) int {
	return slices.IndexFunc(p.parts, func(other ring.PartInfo) bool { return other.Layers == part.Layers })
}

// noteLimits keeps a follower's request for runResizes.
func (p *split) noteLimits(limits ring.PartInfo) error {
	if p.positionOf(limits) < 1 || !limits.HasRoom() || len(p.asked) >= len(p.parts) {
		return errors.New("new limits came that are no follower's")
	}
	p.asked = append(p.asked, limits)
	return nil
}
