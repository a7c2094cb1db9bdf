package orchestrator

import (
	"slices"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// pathStage is a stage's report, with its worker's clock, by which the report's times are given.
type pathStage struct {
	*protocol.Report
	clock wire.RemoteClock
	// supplier names the stage before it, if that works only on this one's demand.
	supplier string
}

// pullFrom says that the stage asks the one before it for each piece of its input. That one so ends only after this one's work, and
// waiting for its end says nothing of where the time went. The stage's own spans tell how long it waited for pieces.
func (s *pathStage) pullFrom(supplier pathStage) {
	s.supplier, s.Wakes = supplier.Name, s.Wakes[:min(1, len(s.Wakes))]
}

// continueTo takes an unfinished stage to have gone on with what it last reported until endNS, by the orchestrator's clock.
// That is later than its report only if its worker has died, or cannot be reached.
func (s *pathStage) continueTo(endNS int64) {
	reportedNS := s.EndedNS
	s.EndedNS = max(reportedNS, s.clock.Theirs(endNS))
	if s.HandoffReadyNS == reportedNS {
		s.HandoffReadyNS = s.EndedNS
	}
	for i := range s.Spans {
		span := &s.Spans[i]
		if span.ToNS != reportedNS || span.ToNS <= span.FromNS {
			continue
		}
		growth := float64(s.EndedNS-span.FromNS) / float64(span.ToNS-span.FromNS)
		for entry, ns := range span.EntriesNS {
			span.EntriesNS[entry] = int64(growth * float64(ns))
		}
		span.ToNS = s.EndedNS
	}
	if s.Waiting != nil {
		s.Wakes = append(s.Wakes, protocol.Wake{AtNS: s.EndedNS, ReadingSinceNS: s.Waiting.ReadingSinceNS})
	}
}

// criticalPath walks back in time from a job's end. It stays in a stage as far back as that stage
// worked without waiting, and then follows the message that woke it to its sender. So work that
// another stage hid is not counted, and each moment is counted once.
type criticalPath struct {
	ledger metrics.Ledger
	// The time from startNS to cursorNS, by the orchestrator's clock, is not in the ledger yet.
	startNS, cursorNS int64
}

func (p *criticalPath) add(entry string, ns int64) {
	p.ledger[entry] += metrics.Milliseconds(ns)
}

// back moves the cursor back to toNS, and returns the interval that it passed. The cursor never moves forward or beyond startNS,
// so an error in a clock's offset cannot make the ledger exceed the job's time.
func (p *criticalPath) back(toNS int64) (fromNS, untilNS int64) {
	untilNS = p.cursorNS
	p.cursorNS = min(p.cursorNS, max(toNS, p.startNS))
	return p.cursorNS, untilNS
}

func (p *criticalPath) transferSince(ns int64) {
	fromNS, untilNS := p.back(ns)
	p.add(metrics.LedgerTransfer, untilNS-fromNS)
}

func (p *criticalPath) walk(stages []pathStage) {
	var leftNS int64 // when the path leaves the stage, by the stage's clock
	for position := len(stages) - 1; position >= 0; position-- {
		if position == len(stages)-1 {
			leftNS = stages[position].EndedNS
		}
		if stages[position].EndedNS == 0 {
			return // a stage that did not measure itself leaves the rest to "other"
		}
		p.transferSince(stages[position].clock.Ours(leftNS))
		previous := pathStage{Report: &protocol.Report{}}
		if position > 0 {
			previous = stages[position-1]
		}
		leftNS = p.walkStage(stages[position], previous, leftNS)
	}
	p.transferSince(p.startNS)
}

// walkStage follows the path through one stage, and returns when it left the previous one.
func (p *criticalPath) walkStage(stage, previous pathStage, leftNS int64) int64 {
	for i := len(stage.Wakes) - 1; i >= 0; i-- {
		wake := stage.Wakes[i]
		if wake.AtNS > leftNS {
			continue
		}
		p.workSince(stage, stage.clock.Ours(wake.AtNS))
		if wake.ReadingSinceNS == 0 {
			if wake.SentNS == 0 {
				return previous.EndedNS
			}
			return wake.SentNS
		}
		// Reading a hand-off held the stage up. Until its bytes were all made, that was the sender's work.
		readingSinceNS := stage.clock.Ours(wake.ReadingSinceNS)
		if previous.clock.Ours(previous.HandoffReadyNS) > readingSinceNS {
			return previous.HandoffReadyNS
		}
		p.transferSince(readingSinceNS)
		leftNS = wake.ReadingSinceNS
	}
	// A stage that reports no wakes is taken to have waited until its input ended.
	p.workSince(stage, max(stage.clock.Ours(stage.StartedNS), previous.clock.Ours(previous.EndedNS)))
	return previous.EndedNS
}

// workSince charges an interval to a stage, less what its spans give to other entries. A span
// that lies partly in the interval counts in proportion.
func (p *criticalPath) workSince(stage pathStage, sinceNS int64) {
	fromNS, untilNS := p.back(sinceNS)
	ownNS := untilNS - fromNS
	for _, span := range stage.Spans {
		overlapNS := min(untilNS, stage.clock.Ours(span.ToNS)) - max(fromNS, stage.clock.Ours(span.FromNS))
		if overlapNS <= 0 {
			continue
		}
		share := float64(overlapNS) / float64(span.ToNS-span.FromNS)
		for entry, entryNS := range span.EntriesNS {
			if isSharedEntry(entry) || entry == stage.supplier && entry != "" {
				ns := min(max(0, int64(share*float64(entryNS))), ownNS)
				p.add(entry, ns)
				ownNS -= ns
			}
		}
	}
	p.add(stage.Name, ownNS)
}

// isSharedEntry reports whether a stage may give some of its time to this entry.
func isSharedEntry(entry string) bool {
	return slices.Contains(metrics.LedgerEntries(), entry) && entry != metrics.LedgerRetry && entry != metrics.LedgerOther
}
