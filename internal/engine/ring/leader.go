package ring

import (
	"slices"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// Leader turns what the first part does to its pages and sequences into commands for the followers. It is a kv.Mirror,
// and the pager's lock guards it.
type Leader struct {
	numbers   map[device.Page]uint64
	tables    tables    // as the followers have them, once the commands are sent
	counter   uint64    // of pages and passes
	commands  []command // not yet sent
	idlePages int       // as last sent
}

func NewLeader() *Leader { return &Leader{numbers: map[device.Page]uint64{}, tables: tables{}} }

func (l *Leader) queue(c command) { l.commands = append(l.commands, c) }

func (l *Leader) Added(page device.Page, isState bool) {
	l.counter++
	l.numbers[page] = l.counter
	kind := newPage
	if isState {
		kind = newState
	}
	l.queue(command{Kind: kind, Target: l.counter})
}

func (l *Leader) Freed(page device.Page) {
	l.queue(command{Kind: freePage, Target: l.numbers[page]})
	delete(l.numbers, page)
}

func (l *Leader) Copied(dst, src device.Page, positions int) {
	l.queue(command{Kind: copyPage, Target: l.numbers[dst], Source: l.numbers[src], Positions: positions})
}

// Drop takes a sequence out of every pass in the ring.
func (l *Leader) Drop(sequence uint64) { l.queue(command{Kind: dropSequence, Target: sequence}) }

func (l *Leader) End(sequence uint64) {
	delete(l.tables, sequence)
	l.queue(command{Kind: endSequence, Target: sequence})
}

// AnswerLimits answers the follower at a position. unmet is zero if all later commands and passes keep to its new limits.
func (l *Leader) AnswerLimits(position int, unmet kv.Needs) {
	l.queue(command{Kind: answerLimits, Target: uint64(position), Needs: unmet})
}

// TakeCommands returns a message with the commands that were not yet sent. The followers show idlePages in their metrics.
func (l *Leader) TakeCommands(idlePages int) (m Message) {
	if idlePages != l.idlePages {
		l.idlePages = idlePages
		l.queue(command{Kind: setIdlePages, Target: uint64(idlePages)})
	}
	m.Commands, l.commands = l.commands, nil
	return m
}

// NewPass describes a batch for the followers, and queues commands that must not arrive after it. sequence returns the ID of a
// segment's sequence, or zero if it was dropped.
func (l *Leader) NewPass(segments []model.Segment, sequence func(segment int) uint64) *Pass {
	l.counter++
	p := &Pass{ID: l.counter, Segments: make([]segment, len(segments))}
	for i, s := range segments {
		if sequence(i) == 0 {
			continue
		}
		p.Segments[i] = segment{
			Sequence: sequence(i), Tokens: s.Tokens, Before: s.Before, Position: s.Position, Logits: s.Logits,
			State: l.numbers[s.State], Saved: l.numbers[s.Saved], SaveAfter: s.SaveAfter,
		}
		l.updateTable(sequence(i), s)
	}
	return p
}

// Reconcile sets Logits to zero in each sent segment that a follower has dropped, since its rows did not come back. It reports
// whether m is a complete answer to those segments from so many parts. sequence is as for NewPass.
func (m *Message) Reconcile(sent []model.Segment, sequence func(segment int) uint64, parts, hiddenSize int) (isComplete bool) {
	p, rows := m.Pass, 0
	if len(p.Segments) != len(sent) || len(p.Hops) != parts || len(p.Costs) != parts-1 ||
		slices.ContainsFunc(p.Costs, func(c cost) bool { return len(c.Experts) != len(sent) }) {
		return false
	}
	for i, s := range p.Segments {
		if s.Sequence == 0 && sequence(i) != 0 {
			return false
		}
		if s.Sequence == 0 {
			sent[i].Logits = 0
		}
		rows += sent[i].Logits
	}
	return p.Error != "" || len(m.hidden) == 4*rows*hiddenSize
}
