package orchestrator

import (
	"time"

	"github.com/sluice/sluice/metrics"
)

// A gap between outputs is a pause if it lasts leastPause, and pauseFactor times the mean of at least leastOtherGaps others.
const (
	leastPause     = time.Second
	pauseFactor    = 10
	leastOtherGaps = 3
)

// outputGaps sums up the times between a job's outputs, and from the last to its end. Those lost to a retry are left out.
type outputGaps struct {
	count, totalNS, longestNS int64
}

func (g *outputGaps) add(ns int64) {
	g.count, g.totalNS, g.longestNS = g.count+1, g.totalNS+ns, max(g.longestNS, ns)
}

// pauseMS returns the longest gap if that was a pause, and otherwise zero.
func (g *outputGaps) pauseMS() float64 {
	others := g.count - 1
	if g.longestNS < int64(leastPause) || others < leastOtherGaps || g.longestNS < pauseFactor*(g.totalNS-g.longestNS)/others {
		return 0
	}
	return metrics.Milliseconds(g.longestNS)
}
