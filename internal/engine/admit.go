package engine

import (
	"cmp"

	"github.com/sluice/sluice/internal/engine/admission"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
)

// This file describes the sequences to package admission, while a chunk is being filled.

// beginForecast starts the forecast with what other sequences hold, and reports whether one of them waits for pages.
func (e *Engine) beginForecast() (isOneWaiting bool) {
	f := &e.background.forecast
	f.Reset()
	for _, s := range e.queue.Tickets {
		if !e.isBackground(s) {
			own := len(s.Table.Pages()) - e.countSharedPages(s) + s.Table.ExtraPages()
			f.Fixed += own * kv.PagePositions
			isOneWaiting = isOneWaiting || s.Call() != nil && s.Table.Pending() > 0 && len(s.Table.Pages()) == 0
		}
	}
	return isOneWaiting
}

func (e *Engine) addToForecast(s *rank.Ticket) {
	if len(s.Table.Pages()) > 0 {
		e.background.forecast.Add(e.growth(s, e.countSharedPages(s)))
	}
}

// countSharedPages returns how many pages a sequence shares with others. It adds each to the forecast once.
func (e *Engine) countSharedPages(s *rank.Ticket) (pages int) {
	b := &e.background
	for _, entry := range s.Table.Shared() {
		if !entry.HasManyUsers() {
			break
		}
		pages++
		if !b.counted[entry] {
			b.counted[entry] = true
			b.forecast.Fixed += kv.PagePositions
		}
	}
	return pages
}

// answerOf returns how many tokens a sequence has after its prompt, and how many its answer may have.
func (e *Engine) answerOf(s *rank.Ticket) (tokens, limit int) {
	prompt := s.Table.PromptTokens()
	return len(s.Table.Tokens()) - prompt, cmp.Or(s.Owner.MaxTokens, e.info.Context-prompt)
}

func (e *Engine) growth(s *rank.Ticket, sharedPages int) admission.Growth {
	tokens, limit := e.answerOf(s)
	g := admission.Growth{
		Positions: len(s.Table.Tokens()) - sharedPages*kv.PagePositions, Passes: max(1, e.background.lengths.Guess(tokens, limit)-tokens),
		Step: kv.PagePositions, StatePages: e.pager.Pool.StatePages,
	}
	if e.pager.Pool.HasNarrowPages() {
		g.Step = kv.NarrowStep
	}
	return g
}

// admits reports whether a waiting sequence should join those of the forecast, which has none of a worse class.
func (e *Engine) admits(n entrant) bool {
	b, g := &e.background, e.growth(n.Ticket, n.prefix.HeldPages)
	f, room := &b.forecast, (e.pager.Pool.Limit-b.sparePages)*kv.PagePositions
	if f.Sequences == 0 {
		return true
	}
	if f.PeakWith(g) > room {
		return false
	}
	bytes := func(positions int) int64 { return e.pager.Bytes(positions) / kv.PagePositions }
	each := f.MeanWith(g)
	most := min(e.info.MaxBackground, max(f.Sequences+1, (room-f.Fixed)/each))
	return f.Sequences < b.costs.BestBatch(most, bytes(each), bytes(f.Fixed))
}
