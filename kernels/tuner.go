package kernels

import (
	"time"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// A product with few tokens waits for memory, and processors disagree on how to read it. A Zen 3 is much faster
// from several places in turn, and a Zen 4 from one. The bits are the same, so each core keeps trying both.

const (
	manyCursors = layout.MaxCursors
	// trialPeriod is the number of products in which two are timed, one in each way.
	trialPeriod = 64
	// mostLead is large enough to ride out noise, and small enough to turn within a few tokens.
	mostLead = 32
)

// readTuner chooses the number of cursors: the places in a matrix that a product reads in turn.
type readTuner struct {
	lead     int // by how many trials one cursor is ahead of many
	products int

	// Of a trial's first product.
	firstWork int
	firstTime time.Duration
}

// next returns the cursors for the next product. If that is part of a trial, it must be recorded.
func (t *readTuner) next() (cursors int, isTrial bool) {
	t.products++
	isTrial = t.products%trialPeriod < 2
	if isTrial && t.triesOne() || !isTrial && t.lead > 0 {
		return 1, isTrial
	}
	return manyCursors, isTrial
}

// triesOne lets the two ways take turns at going first.
func (t *readTuner) triesOne() bool { return (t.products/trialPeriod+t.products)%2 == 0 }

// record counts only trials of equal work. It counts wins and not time, which one interrupt would outweigh.
func (t *readTuner) record(work int, took time.Duration) {
	switch {
	case t.products%trialPeriod == 0:
		t.firstWork, t.firstTime = work, took
	case work != t.firstWork || took == t.firstTime:
	case (took < t.firstTime) == t.triesOne():
		t.lead = min(t.lead+1, mostLead)
	default:
		t.lead = max(t.lead-1, -mostLead)
	}
}
