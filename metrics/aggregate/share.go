package aggregate

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice/sluice/metrics"
)

const shareVersion = 1

// clockTolerance is the largest difference between a share's time and ours that
// is taken for its time on the way. More is a clock that is off.
const clockTolerance = 5 * time.Second

// share is one orchestrator's part of the summary.
type share struct {
	Version      int
	ID           string
	Now          instant
	Totals       totals
	Recent       []metrics.RecentRequest
	OutputTokens int64

	skew instant // by which its clock is behind the reader's
}

// Share encodes what this aggregator has counted, for the [Aggregator.Summary]
// of another orchestrator. Send it at once: its age is taken for clock offset.
func (a *Aggregator) Share() []byte {
	data, err := json.Marshal(a.share())
	if err != nil {
		panic(err) // every figure went through values.Measured, so all are finite
	}
	return data
}

// share returns a copy that the caller owns.
func (a *Aggregator) share() *share {
	running, waiting := a.openJobs() // takes the orchestrator's lock, which comes before ours
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	s := &share{
		Version: shareVersion, ID: a.id, Now: a.instant(a.now()), Totals: newTotals(a.stages),
		Recent: a.recent.newestFirst(), OutputTokens: a.outputTokens.Load(),
	}
	s.Totals.merge(&a.totals, 0)
	s.Totals.Running, s.Totals.Waiting = running, waiting
	return s
}

// gather returns our share and the usable ones of peers. They are sorted, so that
// every orchestrator adds them in the same order and gets the same bits.
func (a *Aggregator) gather(peers [][]byte) []*share {
	own := a.share()
	shares := []*share{own}
	for _, data := range peers {
		peer := &share{}
		if json.Unmarshal(data, peer) != nil || !a.canMerge(peer) {
			continue
		}
		if skew := time.Duration(own.Now - peer.Now); skew.Abs() > clockTolerance {
			peer.skew = instant(skew)
			for i := range peer.Recent {
				peer.Recent[i].Ended = peer.Recent[i].Ended.Add(skew)
			}
		}
		shares = append(shares, peer)
	}
	slices.SortStableFunc(shares, func(a, b *share) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(shares, func(a, b *share) bool { return a.ID == b.ID })
}

func (a *Aggregator) canMerge(peer *share) bool {
	sameName := func(stage stageTotals, name string) bool { return stage.Name == name }
	t := &peer.Totals
	return peer.Version == shareVersion && slices.EqualFunc(t.Stages, a.stages, sameName) && a.hasAll(t.Edges, t.Parts)
}
