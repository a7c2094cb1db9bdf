package engine

import (
	"context"
	"slices"

	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/ring"
)

// A decode step offers each sequence's next token and some drafts after it, and gives logits for all of them. A draft is accepted
// if the decoder picks that very token from the logits before it. A row has the same bits in any pass, so the decoder sees the
// logits that it would have seen without drafts, and no others.

// Decoder chooses a sequence's tokens. The engine's loop waits for its methods, so they must take little time, and never wait
// without a limit. The decoders of different sequences run in parallel.
type Decoder interface {
	// Pick returns the token that follows from logits, and whether to compute it and go on. It may change the logits, but must not
	// keep them.
	Pick(logits []float32) (token int32, more bool)
	// Guess appends what the decoder expects to pick next. The engine has guesses of its own too.
	Guess(dst []draft.Guess) []draft.Guess
	// Left returns the most tokens that it may still pick.
	Left() int
}

// Decode computes token, and then each token that the decoder picks, until it wants no more. Its last pick is not computed.
func (s *Sequence) Decode(ctx context.Context, token int32, decoder Decoder) (Usage, error) {
	pick := func(_ int, logits []float32) (int32, bool) { return decoder.Pick(logits) }
	return s.compute(&call{ctx: ctx, consume: pick, decoder: decoder}, []int32{token}, 0)
}

// speculation is the loop's state for drafts.
type speculation struct {
	planners [ring.MaxParts]draft.Planner // by group; a model that is not split has one
	away     []*draft.Planner             // scratch
	head     predictionHead
	offers   []draft.Offer // scratch, by call of the step
	guesses  []draft.Guess // scratch
}

// drafts are those that a call has in a step.
type drafts struct {
	tokens   []int32
	position int // of the first
	accepted int
}

// isReached reports whether all drafts up to a position were accepted, so that its logits count.
func (d *drafts) isReached(position int) bool {
	return len(d.tokens) == 0 || position < d.position+d.accepted
}

func (d *drafts) acceptIfNext(token int32) {
	if d.accepted < len(d.tokens) && d.tokens[d.accepted] == token {
		d.accepted++
	}
}

// speculates is false where rejected rows would show: in a trace, and in the cache by which a lossy setting skips experts.
func (e *Engine) speculates() bool {
	experts := e.hardware.Experts
	return !e.config.IsSpeculationOff && len(e.info.Lossy) == 0 && (experts == nil || !experts.IsRecording())
}

// MayGetDrafts reports whether a Decoder's guesses could be of use.
func (s *Sequence) MayGetDrafts() bool {
	s.engine.mu.Lock()
	defer s.engine.mu.Unlock()
	return s.engine.speculates() && !s.engine.isBackground(&s.ticket)
}

// stepRows is the most rows in a decode step.
func (e *Engine) stepRows() int {
	return model.Capacity{PrefillRows: e.chunkRows, DecodeRows: e.info.MaxBatch}.ShortPassRows()
}

// planDrafts returns an offer for each call of a step that has room for so many more rows. It may release the lock.
func (e *Engine) planDrafts(calls []*call, room int) []draft.Offer {
	s := &e.speculation
	s.offers = s.offers[:0]
	for _, c := range calls {
		c.table.TrimSpareState()
		s.offers = append(s.offers, draft.Offer{Guesses: e.guess(c)})
	}
	e.choosePlanner()
	e.addHeadGuesses(calls, s.offers)
	e.decode.planner.Plan(s.offers, room, s.away...)
	for i, c := range calls {
		if s.offers[i].Depth > 0 && !c.table.PrepareDrafts() {
			s.offers[i].Depth = 0
		}
	}
	e.pager.IsShort = false
	return s.offers
}

// choosePlanner gives the next step the first planner that has no step in the ring. So a group that has just come back keeps its own.
func (e *Engine) choosePlanner() {
	s := &e.speculation
	s.away = s.away[:0]
	for _, b := range e.split.inFlight {
		if b.kind == decodePass {
			s.away = append(s.away, b.planner)
		}
	}
	group := 0
	for slices.Contains(s.away, &s.planners[group]) {
		group++
	}
	e.decode.planner = &s.planners[group]
	e.decode.planner.Replays = e.model.IsRecurrent
}

// guess returns the most promising run of guesses for a call.
func (e *Engine) guess(c *call) []draft.Guess {
	if !e.mayGuess(c) {
		return nil
	}
	c.guesses = c.sequence.lookup.Guess(c.guesses[:0], c.table.Tokens())
	own := c.decoder.Guess(e.speculation.guesses[:0])
	e.speculation.guesses = own
	// A tokenizer may list more tokens than the model has.
	if i := slices.IndexFunc(own, func(g draft.Guess) bool { return int(g.Token) >= e.info.Vocab }); i >= 0 {
		own = own[:i]
	}
	c.guesses = draft.Join(c.guesses, own)
	return c.guesses[:min(len(c.guesses), e.mostDrafts(c))]
}

func (e *Engine) mayGuess(c *call) bool {
	return e.speculates() && c.decoder != nil && c.logitsFrom < len(c.table.Tokens()) // or else it has only replays left
}

func (e *Engine) mostDrafts(c *call) int {
	return max(0, min(draft.MaxDepth, c.table.DraftRoom(), e.info.Context-len(c.table.Tokens()), c.decoder.Left()-1))
}

// addDrafts appends guesses to the segment that was added last.
func (b *batch) addDrafts(guesses []draft.Guess) {
	if len(guesses) == 0 {
		return
	}
	c := b.calls[len(b.calls)-1]
	c.drafts.position = c.table.Reached()
	for _, g := range guesses {
		c.drafts.tokens = append(c.drafts.tokens, g.Token)
	}
	c.table.AddDrafts(&b.segments[len(b.segments)-1], c.drafts.tokens)
	c.usage.DraftedTokens += len(guesses)
}

// recordStep tells the planner what a finished batch has cost.
func (b *batch) recordStep() {
	if b.kind == decodePass {
		b.planner.Record(len(b.segments), b.rows(), b.elapsed)
	}
}
