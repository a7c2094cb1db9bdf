package engine

import (
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/draft"
	"github.com/sluice/sluice/internal/engine/model"
)

// predictionHead is the source of guesses that runs a model.PredictionHead. Only the loop uses it.
//
// The head is shown only positions that were decoded here. It knows of the others through the model's hidden states alone, so
// prompts cost it nothing, and it fares the same after a prefix hit, a hand-off or a preemption.
type predictionHead struct {
	head    *model.PredictionHead // nil if there is none, or it has failed
	log     *slog.Logger
	slots   []headSlot
	planner draft.HeadPlanner

	// Scratch, by call that the head runs for.
	batch   batch
	guesses []*draft.HeadGuesses
	hidden  []float32
}

// headSlot is what the head has of one sequence. The budget has a few, and the one that was unused the longest is taken over.
type headSlot struct {
	owner  uint64 // the sequence's ID
	usedAt int    // in Engine.batches
	state  device.Page
	seen   int // rows in state, without those of guesses

	unseen     [][]float32 // the model's last hidden states, which the head is yet to be shown
	unseenEnd  int         // the position after those
	mostUnseen int
	guesses    draft.HeadGuesses
}

func (h *predictionHead) open(head *model.PredictionHead, d device.Device, log *slog.Logger) error {
	h.head, h.log, h.batch.kind = head, log, decodePass
	for head != nil && len(h.slots) < head.Sequences() {
		state, err := d.NewPage(head.StateBytes())
		if err != nil {
			return err
		}
		h.slots = append(h.slots, headSlot{state: state, mostUnseen: head.Rows()})
	}
	return nil
}

func (h *predictionHead) close() {
	for _, slot := range h.slots {
		slot.state.Free()
	}
}

// slotFor returns a sequence's slot. A step must not have more sequences than there are slots.
func (h *predictionHead) slotFor(owner uint64, now int) *headSlot {
	slot := &h.slots[0]
	for i := range h.slots {
		if other := &h.slots[i]; other.owner == owner || slot.owner != owner && other.usedAt < slot.usedAt {
			slot = other
		}
	}
	if slot.owner != owner {
		*slot = headSlot{owner: owner, state: slot.state, mostUnseen: slot.mostUnseen}
	}
	slot.usedAt = now
	return slot
}

// keepForHead keeps the hidden state of a position whose logits count. In a split model, another group of sequences may have taken
// the slot while the step was away.
func (c *call) keepForHead(o model.Output) {
	s := c.headSlot
	if s == nil || s.owner != c.ticket.ID {
		return
	}
	if o.Position != s.unseenEnd {
		s.unseen = nil
	}
	if len(s.unseen) == s.mostUnseen {
		s.unseen = slices.Delete(s.unseen, 0, 1)
	}
	s.unseen, s.unseenEnd = append(s.unseen, o.ForPrediction()), o.Position+1
}

// addHeadGuesses joins the head's guesses to the offers of a step, if they are worth its time. It may release the lock.
func (e *Engine) addHeadGuesses(calls []*call, offers []draft.Offer) {
	h := &e.speculation.head
	defer h.batch.clear()
	h.guesses = h.guesses[:0]
	deepest := 0
	for i, c := range calls {
		c.headSlot = nil
		if h.head == nil || len(calls) > len(h.slots) || !e.mayGuess(c) {
			continue
		}
		slot, tokens := h.slotFor(c.ticket.ID, e.batches+1), c.table.Tokens()
		c.headSlot = slot
		h.planner.Begin(&slot.guesses, tokens)
		hasLastHidden := len(slot.unseen) > 0 && slot.unseenEnd == len(tokens)-1
		if most := e.mostDrafts(c); most > 0 && hasLastHidden && slot.guesses.CanBeat(offers[i].Guesses) {
			h.batch.calls, h.guesses, deepest = append(h.batch.calls, c), append(h.guesses, &slot.guesses), max(deepest, most)
		}
	}
	depth := min(deepest, h.planner.Depth(e.decode.planner, h.guesses, len(calls)))
	if depth == 0 {
		return
	}
	h.beginRuns()
	for range depth {
		if err := e.runHead(calls); err != nil {
			h.log.Warn("the prediction head has failed, and makes no more drafts until a restart", "error", err)
			h.head = nil
			return
		}
	}
	for i, c := range calls {
		if c.headSlot != nil {
			joined := draft.Join(offers[i].Guesses, c.headSlot.guesses.Run)
			offers[i].Guesses = joined[:min(len(joined), e.mostDrafts(c))]
		}
	}
}

// beginRuns fills the batch with the positions that the head has not seen. If they are too many, it skips the earliest.
func (h *predictionHead) beginRuns() {
	h.hidden = h.hidden[:0]
	for _, c := range h.batch.calls {
		slot, tokens := c.headSlot, c.table.Tokens()
		rows := min(len(slot.unseen), h.head.Rows()/len(h.batch.calls))
		for _, hidden := range slot.unseen[len(slot.unseen)-rows:] {
			h.hidden = append(h.hidden, hidden...)
		}
		h.batch.segments = append(h.batch.segments, model.Segment{
			Tokens: tokens[len(tokens)-rows:], Position: slot.seen, State: slot.state,
			Logits: 1, WantsHidden: true, IsDecode: true, Job: c.table.Job,
		})
		slot.unseen, slot.seen = nil, slot.seen+rows
	}
}

// runHead adds a guess for each call of the head's batch, and leaves the batch ready for the next. The whole step waits for it.
func (e *Engine) runHead(step []*call) (err error) {
	h, start := &e.speculation.head, time.Now()
	var waited time.Duration
	var hidden []float32
	e.workOn(step, start, func() {
		waited, err = h.head.Predict(h.batch.segments, h.hidden, func(outputs []model.Output) {
			for _, o := range outputs {
				h.guesses[o.Segment].Add(likeliest(o.Logits))
				hidden = append(hidden, o.ForPrediction()...)
			}
		})
	})
	(&batch{calls: step}).charge(start, model.Waits{Experts: waited})
	if err != nil {
		return err
	}
	elapsed := time.Since(start)
	if e.layerTime != nil {
		elapsed = e.layerTime(&h.batch)
	}
	e.owedToDecode -= elapsed
	h.planner.Record(elapsed)
	h.hidden = hidden
	for i, g := range h.guesses {
		s := &h.batch.segments[i]
		s.Tokens, s.Position = []int32{g.Run[len(g.Run)-1].Token}, s.Position+len(s.Tokens)
	}
	return nil
}

// likeliest returns some token even if the logits are not numbers.
func likeliest(logits []float32) (token int32) {
	best := logits[0]
	for i, logit := range logits {
		if logit > best {
			token, best = int32(i), logit
		}
	}
	return token
}
