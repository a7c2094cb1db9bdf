package engine

import (
	"cmp"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/admission"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/paging"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/round"
)

// Nobody waits for a queued sequence, so it runs in the background, where only throughput counts. A large pass reads nearly every
// expert, whatever its rows are. So background sequences decode in the chunks, beside their prompts, and as many as KV holds. That
// also leaves the decode steps to chats, which need wait for only one layer of a chunk.

const (
	// defaultMaxBackground is enough for each expert to have many rows. Each sequence also holds some of the request memory.
	defaultMaxBackground = 256
	// Background work stays out of chunks that have other prompts, which it would delay, for so many in a row.
	mostChunksMissed = 4
	// A chunk waits for sequences that are between two calls, for up to this fraction of the time of the last one.
	gatherDivisor = 16
	// The spare pages are at most this fraction of all. In less memory, more sequences save more than reading ahead does.
	spareDivisor = 8
)

// background is the scheduler's state for background sequences.
type background struct {
	isOn       bool
	costs      admission.Costs
	sparePages int // that KV leaves to the expert cache, so that reads can run ahead of the arithmetic
	lengths    admission.Lengths

	newestStarted uint64 // a ticket's ID
	chunksMissed  int
	chunkTime     time.Duration // of the last chunk
	gatherUntil   time.Time     // zero unless the next chunk is waiting

	// Scratch.
	entrants []entrant
	forecast admission.Forecast
	counted  map[*kv.Entry]bool
	coming   map[kv.Key]bool // the pages that started prompts will add to the prefix cache next
}

// setUpBackground leaves queued sequences in the decode steps where large mixed passes do not suit: a ring needs many small passes
// in flight, a GPU divides experts by the kind of pass, and skipping experts makes answers worse the smaller the cache is.
func (e *Engine) setUpBackground() {
	b, m, budget := &e.background, e.model, e.info.Budget
	b.isOn = !m.IsSplit() && budget.GPU.TotalBytes == 0 && len(e.info.Lossy) == 0
	if !b.isOn {
		return
	}
	e.info.MaxBackground = e.config.maxBackground(e.info.MaxBatch, e.chunkRows)
	e.pager.Pool.Bounds = m.PageBounds()
	b.counted, b.coming = map[*kv.Entry]bool{}, map[kv.Key]bool{}
	b.costs = admission.Costs{
		WeightBytes: budget.WeightBytes, ExpertBytes: budget.ExpertBytes, ExpertShare: float64(m.TopK) / float64(max(1, m.Experts)),
		CacheBytes: budget.CacheBytes, SharedBytes: budget.SharedBytes + budget.LoanBytes,
	}
	spareBytes := min(m.ExpertShape.StreamingBytes(), budget.CacheBytes) - (budget.SharedBytes - budget.KVLimitBytes)
	b.sparePages = min(round.Pieces(int(max(0, spareBytes)), int(e.pager.Bytes(1))), e.pager.Pool.Limit/spareDivisor)
}

func (e *Engine) isBackground(s *rank.Ticket) bool {
	return e.background.isOn && s.Owner.Queued && !s.Owner.IsLease
}

// phase is how far a background sequence has got. Within a class, those that are further go first.
type phase int

const (
	decoding phase = iota
	started        // it has pages, and a prompt to compute or no call
	overdue        // it has no pages, and has been overtaken by a whole batch
	waiting
)

// entrant is a background sequence, while a chunk is being filled.
type entrant struct {
	*rank.Ticket
	call   *call // nil between calls
	phase  phase
	prefix kv.Prefix // of a prompt
}

// compareEntrants puts waiting prompts with a longer cached prefix first, so that those which share one run at the same time.
func compareEntrants(a, b entrant) int {
	order := cmp.Or(rank.CompareClass(a.Ticket, b.Ticket), cmp.Compare(a.phase, b.phase))
	if order == 0 && a.phase == waiting {
		order = cmp.Compare(b.prefix.Pages, a.prefix.Pages)
	}
	return cmp.Or(order, rank.Compare(a.Ticket, b.Ticket))
}

// sortedEntrants lists the background sequences that have pages or want some.
func (e *Engine) sortedEntrants() []entrant {
	b := &e.background
	b.entrants = b.entrants[:0]
	for _, s := range e.queue.Tickets {
		c, _ := s.Call().(*call)
		n, hasPrompt := entrant{Ticket: s, call: c}, c != nil && c.isPrompt()
		switch {
		case !e.isBackground(s):
			continue
		case c != nil && c.IsDecoding():
			n.phase = decoding
		case len(s.Table.Pages()) > 0:
			n.phase = started
		case !hasPrompt:
			continue
		case s.IsStarved() || s.ID+uint64(e.info.MaxBackground) < b.newestStarted:
			n.phase = overdue
		default:
			n.phase = waiting
		}
		if hasPrompt {
			n.prefix = e.pager.Prefixes.Prefix(s.Table.Root(), s.Table.Symbols()[:c.reusable()])
		}
		b.entrants = append(b.entrants, n)
	}
	slices.SortFunc(b.entrants, compareEntrants)
	return b.entrants
}

// appendBackground gives pages to background sequences, and appends those that can go on in a chunk of size tokens. ready has the
// chunk's other prompts.
func (e *Engine) appendBackground(ready []*call, size int) []*call {
	b, others := &e.background, len(ready)
	if !b.isOn || !e.isBackgroundsTurn(others > 0) {
		e.pager.KeepsIdle = e.pager.KeepsIdle && !b.gatherUntil.IsZero() // other work may go on for long
		return ready
	}
	for _, c := range ready {
		size -= c.table.Pending()
	}
	e.findPrimaries(e.rankedCalls())
	isClosed := e.beginForecast() // to new sequences, since an earlier one waits for memory
	wantsCache := false
	for _, n := range e.sortedEntrants() {
		if n.phase >= overdue {
			// A prompt does not compute a page that another is about to. It waits, and then shares that page.
			awaitsOther := b.coming[n.prefix.Next] || e.awaitsPrimary(n.call)
			wantsCache = wantsCache || awaitsOther || n.prefix.Pages > 0
			if size <= 0 || awaitsOther {
				continue
			}
			isClosed = isClosed || !e.admits(n)
			if isClosed && !n.IsStarved() && (len(ready) > 0 || !e.queue.IsStuck()) {
				continue
			}
		}
		if n.hasTokens() && len(ready)-others < e.info.MaxBackground {
			if !e.reserveFor(n) {
				isClosed = true
			} else if !n.call.awaitsRows() {
				ready, size = append(ready, n.call), size-n.Table.Pending()
			}
		}
		e.addToForecast(n.Ticket)
	}
	e.trimForBackground(len(ready) > others, wantsCache)
	clear(b.entrants)
	clear(b.counted)
	clear(b.coming)
	clear(e.primaries)
	return ready
}

func (n entrant) hasTokens() bool { return n.call != nil && (n.call.IsDecoding() || n.call.isPrompt()) }

// reserveFor takes pages for an entrant's tokens, and reports whether it can go on.
func (e *Engine) reserveFor(n entrant) bool {
	b, c := &e.background, n.call
	if c.IsDecoding() {
		return c.reserve()
	}
	if e.awaitsPrimary(c) || !e.reservePrompt(c) {
		return false
	}
	e.copyCommonTurns(c)
	e.offerPrimary(c)
	b.coming[n.prefix.Next] = n.prefix.Next != kv.Key{}
	b.newestStarted = max(b.newestStarted, n.ID)
	return true
}

// copyCommonTurns copies the start of a page, such as a short system message, from another background sequence. When many start
// together, the prefix cache gets that page too late for them.
func (e *Engine) copyCommonTurns(c *call) {
	var source *paging.Table
	index, most := len(c.table.Shared()), c.table.Computed()-len(c.table.Shared())*kv.PagePositions
	for _, n := range e.background.entrants {
		if positions := c.table.CommonTurns(n.Table, c.reusable()); positions > most {
			source, most = n.Table, positions
		}
	}
	if source != nil {
		c.table.CopyPartialPage(source.Pages()[index], most)
	}
}

// isBackgroundsTurn reports whether background work joins the chunk that is about to begin.
func (e *Engine) isBackgroundsTurn(hasOtherPrompts bool) bool {
	b := &e.background
	if hasOtherPrompts {
		b.chunksMissed = (b.chunksMissed + 1) % (mostChunksMissed + 1)
		return b.chunksMissed == 0
	}
	b.chunksMissed = 0
	if decoders, _ := e.countForeground(); decoders >= e.info.MaxBatch && !e.queue.IsStuck() {
		return false
	}
	// A sequence that is on its way from prefill to decode, or waits for a mask, would otherwise miss a whole pass.
	now := time.Now()
	for _, s := range e.queue.Tickets {
		if until := s.IdleSince().Add(b.chunkTime / gatherDivisor); e.isBackground(s) && s.Call() == nil && now.Before(until) {
			b.gatherUntil = until
			return false
		}
	}
	return true
}

// trimForBackground trims the prefix cache, now that the new chunk holds the pages that it reuses.
func (e *Engine) trimForBackground(isRunning, wantsCache bool) {
	p := e.pager
	p.KeepsIdle = false
	p.TrimIdle(0)
	if !isRunning {
		return
	}
	// The spare pages are for the expert cache, so idle pages must not fill them.
	p.Prefixes.Trim(max(0, p.Available()-e.background.sparePages))
	// If this chunk's jobs end with it, their prefix must stay for the waiting jobs that share it.
	p.KeepsIdle = wantsCache
}

// countForeground counts the calls of other sequences: those that decode, and the rest.
func (e *Engine) countForeground() (decoders, others int) {
	for _, s := range e.queue.Tickets {
		c, ok := s.Call().(*call)
		switch {
		case !ok || e.isBackground(s):
		case c.IsDecoding():
			decoders++
		default:
			others++
		}
	}
	return decoders, others
}

// chunkWeight returns how many times the time of the chunk under way counts against that of decode. A chunk of background work
// gets as much time as one of the sequences that decode beside it, unless another prompt is in it or waits for its end.
func (e *Engine) chunkWeight() time.Duration {
	decoders, others := e.countForeground()
	if !e.background.isOn || others > 0 {
		return 1
	}
	return time.Duration(max(1, decoders))
}
