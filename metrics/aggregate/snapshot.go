package aggregate

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"

	"github.com/sluice/sluice/metrics"
)

const snapshotVersion = 1

// clockTolerance is the largest difference between a snapshot's time and ours that
// is put down to the network's delay. A larger one is corrected as an offset of the peer's clock.
const clockTolerance = 5 * time.Second

// snapshot is what one orchestrator has counted. A summary adds up those of all orchestrators.
type snapshot struct {
	Version      int
	ID           string
	Now          instant
	Totals       totals
	Recent       []metrics.RecentRequest
	OutputTokens int64
	Refused      []metrics.Refusal
	Overload     metrics.Overload

	skew instant // by which its clock is behind the reader's
}

// Snapshot encodes what this aggregator has counted, for the [Aggregator.Summary]
// of another orchestrator. Send it at once: its age is taken for clock offset.
func (a *Aggregator) Snapshot() []byte {
	data, err := json.Marshal(a.snapshot())
	if err != nil {
		panic(err) // every figure went through values.Measured, so all are finite
	}
	return data
}

// snapshot returns a copy that the caller owns.
func (a *Aggregator) snapshot() *snapshot {
	direct, queued := a.openJobs() // takes the orchestrator's lock, which comes before ours
	a.mu.Lock()
	defer a.mu.Unlock()
	a.expire()
	s := &snapshot{
		Version: snapshotVersion, ID: a.id, Now: a.instant(a.now()), Totals: newTotals(a.stages),
		OutputTokens: a.outputTokens.Load(), Refused: a.refused.refusals(), Overload: a.presentOverload(),
	}
	for _, job := range a.recent {
		s.Recent = append(s.Recent, *job)
	}
	s.Totals.merge(&a.totals, 0)
	s.Totals.Running, s.Totals.Waiting = direct.Running+queued.Running, direct.Waiting+queued.Waiting
	return s
}

// gather returns our snapshot and the usable ones of peers. They are sorted, so that
// every orchestrator adds them in the same order and gets the same bits.
func (a *Aggregator) gather(peers [][]byte) []*snapshot {
	own := a.snapshot()
	snapshots := []*snapshot{own}
	for _, data := range peers {
		peer := &snapshot{}
		if json.Unmarshal(data, peer) != nil || !a.canMerge(peer) {
			continue
		}
		if skew := time.Duration(own.Now - peer.Now); skew.Abs() > clockTolerance {
			peer.skew = instant(skew)
			for i := range peer.Recent {
				peer.Recent[i].Ended = peer.Recent[i].Ended.Add(skew)
			}
		}
		snapshots = append(snapshots, peer)
	}
	slices.SortStableFunc(snapshots, func(a, b *snapshot) int { return cmp.Compare(a.ID, b.ID) })
	return slices.CompactFunc(snapshots, func(a, b *snapshot) bool { return a.ID == b.ID })
}

func (a *Aggregator) canMerge(peer *snapshot) bool {
	sameName := func(stage stageTotals, name string) bool { return stage.Name == name }
	t := &peer.Totals
	return peer.Version == snapshotVersion && slices.EqualFunc(t.Stages, a.stages, sameName) && a.hasAll(t.Edges, t.Parts)
}
