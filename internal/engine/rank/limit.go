package rank

import (
	"cmp"

	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/round"
)

// stepTokens is what a sequence may gain before its job learns of a shorter context: a token that was sampled and is not yet in its
// table, the next one, and the drafts between them.
const stepTokens = 2 + draft.MaxDepth

// Needs returns how far the pool and the context, which has so many tokens now, can shrink. Sequences that can be preempted need
// room for only one at a time.
func (q *Queue) Needs(context int) (needs kv.Needs) {
	kept, largest := 0, 0
	for _, s := range q.Tickets {
		tokens := max(len(s.Table.Tokens())+stepTokens, s.promisedEnd(context))
		needs.Context = max(needs.Context, min(tokens, context))
		pages := s.Table.Cost(max(len(s.Table.Pages()), kv.PagesFor(tokens)))
		if s.Owner.IsLease || s.Table.IsPrivate() {
			kept += max(pages, len(s.Table.Pages())+s.Table.ExtraPages())
			needs.Leases += oneIf(s.Owner.IsLease)
		} else {
			largest = max(largest, pages+oneIf(s.Table.IsTight)) // a narrow page widens only if another is free
		}
	}
	needs.Pages = min(max(kept+largest, round.Pieces(4*kept, 3)), q.pager.Pool.Limit) // see MayHoldPrivate
	return needs
}

// promisedEnd is the length that a resize must leave room for. It is zero for an answer that only the context limits, which ends at
// the new context. A lease cannot count on that, since it may hold only a part of the pool, and would fail before.
func (s *Ticket) promisedEnd(context int) int {
	if s.Owner.IsLease {
		return s.LeaseEnd
	}
	if end := s.Table.PromptTokens() + cmp.Or(s.Owner.MaxTokens, s.Owner.AskedTokens); s.Owner.AskedTokens > 0 && end < context {
		return end
	}
	return 0
}

// SetLimit changes the size of the pool, and evicts and preempts until it holds no more. If that cannot succeed, the size stays.
func (q *Queue) SetLimit(pages int) (isSet bool) {
	pool, before := &q.pager.Pool, q.pager.Pool.Limit
	pool.Limit = pages
	if !q.reclaim(nil, 0, func(*Ticket, *Ticket, int) int { return 0 }) {
		pool.Limit = before
		return false
	}
	q.pager.Prefixes.Evict(-pool.Free())
	return true
}
