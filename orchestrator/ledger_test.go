package orchestrator

import (
	"math"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

const ms = int64(time.Millisecond)

func woken(atMS, sentMS int64) protocol.Wake {
	return protocol.Wake{AtNS: atMS * ms, SentNS: sentMS * ms}
}

func reported(id int, name string, endedMS int64, wakes ...protocol.Wake) pathStage {
	return pathStage{Report: &protocol.Report{Stage: metrics.Stage{ID: id, Name: name}, EndedNS: endedMS * ms, Wakes: wakes}}
}

func (t *timeline) closeWith(stages []pathStage, endNS int64) metrics.Ledger {
	t.divide(t.end(true, endNS), stages)
	return t.ledger()
}

// The expected ledgers were worked out from the times in each case, in which a hop takes 1 ms.
func TestTheLedgerFollowsTheCriticalPath(t *testing.T) {
	streamed := func(readyMS, readMS int64) []pathStage {
		prefill := reported(0, "prefill", readMS-1, woken(11, 10))
		prefill.HandoffReadyNS = readyMS * ms
		return []pathStage{prefill, reported(1, "decode", 299, woken(13, 12), protocol.Wake{AtNS: readMS * ms, ReadingSinceNS: 13 * ms})}
	}
	withExperts := reported(1, "decode", 299, woken(100, 99))
	withExperts.Spans = []protocol.Span{{FromNS: 100 * ms, ToNS: 290 * ms, EntriesNS: map[string]int64{"expert_wait": 150 * ms, "made_up": ms}}}
	anHourAhead := reported(1, "decode", 3600_299, woken(3600_100, 99))
	anHourAhead.clock.OffsetNS = int64(time.Hour)
	withoutWakes := reported(1, "speak", 299)
	withoutWakes.StartedNS = 20 * ms

	for name, test := range map[string]struct {
		stages []pathStage
		want   metrics.Ledger
	}{
		"a quick last stage is hidden but for its last piece": {
			[]pathStage{reported(0, "decode", 295, woken(11, 10)), reported(1, "post", 299, woken(21, 20), woken(151, 150), woken(295, 294))},
			metrics.Ledger{"decode": 283, "post": 4, "transfer": 3},
		},
		"a slow last stage hides the one before": {
			[]pathStage{reported(0, "decode", 200, woken(11, 10)), reported(1, "post", 299, woken(21, 20))},
			metrics.Ledger{"decode": 9, "post": 278, "transfer": 3},
		},
		"a hand-off beside prefill is hidden": {streamed(100, 102), metrics.Ledger{"prefill": 89, "decode": 197, "transfer": 4}},
		"a slow hand-off counts":              {streamed(100, 250), metrics.Ledger{"prefill": 89, "decode": 49, "transfer": 152}},
		"a hand-off that was ready in time":   {streamed(12, 250), metrics.Ledger{"prefill": 1, "decode": 49, "transfer": 240}},
		"a stage gives away parts": {
			[]pathStage{reported(0, "prefill", 99, woken(11, 10)), withExperts},
			metrics.Ledger{"prefill": 88, "decode": 49, "expert_wait": 150, "transfer": 3},
		},
		"a clock is off": {
			[]pathStage{reported(0, "prefill", 99, woken(11, 10)), anHourAhead},
			metrics.Ledger{"prefill": 88, "decode": 199, "transfer": 3},
		},
		"a stage reports no wakes": {
			[]pathStage{reported(0, "decode", 200, woken(11, 10)), withoutWakes},
			metrics.Ledger{"decode": 189, "speak": 99, "transfer": 2},
		},
	} {
		var line timeline
		line.begin(10 * ms)
		test.want["queue"], test.want["retry"] = 10, 0
		if diff := cmp.Diff(test.want, line.closeWith(test.stages, 300*ms), cmpopts.EquateApprox(0, 1e-6)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestAFailoverCostsThePauseInTheOutput(t *testing.T) {
	var line timeline
	line.begin(5 * ms)
	line.output(30 * ms)
	line.output(100 * ms)
	line.divide(line.interrupt(false), []pathStage{reported(0, "prefill", 30, woken(5, 5)), reported(1, "decode", 2000, woken(30, 30))})
	line.begin(2100 * ms)
	line.output(2200 * ms)
	stages := []pathStage{reported(0, "prefill", 2190, woken(2101, 2100)), reported(1, "decode", 2299, woken(2191, 2190))}
	want := metrics.Ledger{"queue": 5, "prefill": 25, "decode": 70 + 99, "retry": 2100, "transfer": 1}
	if diff := cmp.Diff(want, line.closeWith(stages, 2300*ms), cmpopts.EquateApprox(0, 1e-6)); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

// Reports come from other people's code, on other clocks.
func TestTheLedgerAddsUpWhateverIsReported(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		moment := func() int64 { return rapid.Int64Range(1, 400).Draw(t, "ms") }
		var stages []pathStage
		for id, name := range []string{"a", "b", "c"} {
			stage := reported(id, name, moment(), woken(moment(), moment()), protocol.Wake{AtNS: moment() * ms, ReadingSinceNS: moment() * ms})
			stage.HandoffReadyNS, stage.clock.OffsetNS = moment()*ms, (moment()-200)*ms
			stage.Spans = []protocol.Span{{FromNS: moment() * ms, ToNS: moment() * ms, EntriesNS: map[string]int64{"batch_wait": (moment() - 50) * ms}}}
			if rapid.Bool().Draw(t, "unfinished") {
				stage.Spans[0].ToNS = stage.EndedNS
				stage.Waiting = rapid.SampledFrom([]*protocol.Wake{nil, {}, {ReadingSinceNS: moment() * ms}}).Draw(t, "waiting")
				stage.continueTo(300 * ms)
			}
			stages = append(stages, stage)
		}
		var line timeline
		line.begin(10 * ms)
		ledger := line.closeWith(stages, 300*ms)
		for entry, value := range ledger {
			if value < 0 || math.Abs(ledger.TotalMS()-300) > 1e-6 {
				t.Fatalf("%s in %v", entry, ledger)
			}
		}
	})
}

func TestClockOffset(t *testing.T) {
	var clock wire.RemoteClock
	clock.Sample(1000, 50_900, 3000) // a slow answer
	clock.Sample(4000, 54_100, 4200)
	clock.Sample(5000, 56_000, 6200) // a slow question
	if clock.OffsetNS != 50_000 {
		t.Errorf("the offset is %d", clock.OffsetNS)
	}
	clock.Sample(7000, 7010, 7100)
	if clock.OffsetNS != 0 {
		t.Errorf("equal clocks have the offset %d", clock.OffsetNS)
	}
}
