package simulate

import (
	"bytes"
	"context"
	"fmt"
	"image/png"
	"math"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/test/property"
)

type failer interface{ Fatal(...any) }

// run simulates one layer of 8 experts of 1 GiB, top 1. Each request is a string
// of digits: experts in decode, after those in prefill and a colon, if any.
func run(t failer, edit func(*Config), requests ...string) []Row {
	text := `{"format":"sluice-trace","version":1,"layers":1,"experts":8,"top_k":1,"expert_bytes":[1073741824]}` + "\n"
	for i, request := range requests {
		for at, digit := range request {
			phase := trace.Decode
			if at < strings.Index(request, ":") {
				phase = trace.Prefill
			}
			if digit != ':' {
				text += fmt.Sprintf(`{"request":"r%d","phase":%q,"experts":[[%c]]}`+"\n", i, phase, digit)
			}
		}
	}
	parsed, err := trace.Read(strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	config := DefaultConfig()
	edit(&config)
	rows, err := Run(context.Background(), parsed, config)
	if err != nil {
		t.Fatal(err)
	}
	return rows
}

func TestHitsWorkedOutByHand(t *testing.T) {
	for _, c := range []struct {
		why, scope, policy string
		slots, roundRows   int
		requests           []string
		want               float64
	}{
		// The reference string of Silberschatz's Operating System Concepts: 12 faults in 3 frames.
		{"textbook", Global, policy.LRU, 3, 1, []string{"70120304230321201701"}, 8.0 / 20},
		{"a cycle larger than the cache", Global, policy.LRU, 2, 1, []string{"012012012"}, 0},
		{"declines 2, and keeps 0 and 1", Global, Optimal, 2, 1, []string{"012012012"}, 4.0 / 9},
		{"keeps the first arrivals", Global, policy.Static, 2, 1, []string{"012222201"}, 2.0 / 9},
		{"kept across requests; prefill loads nothing", Global, policy.LRU, 2, 1, []string{"5:5", "5"}, 1.0 / 2},
		{"one look-up at a time", Global, policy.LRU, 1, 2, []string{"33"}, 1.0 / 2},
		{"the cache as the round began", Layer, policy.LRU, 1, 2, []string{"33334"}, 2.0 / 4},
		{"ties to the lower id", Layer, policy.Static, 2, 1, []string{"0127"}, 2.0 / 4},
		{"starts from the others' prefill too", Layer, policy.Static, 1, 1, []string{"555:6", "556"}, 2.0 / 4},
		{"swaps after four rounds", Layer, policy.Adaptive, 1, 1, []string{"55555555"}, 4.0 / 8},
		{"swaps only for a hotter one", Layer, policy.Adaptive, 1, 1, []string{"00555555"}, 2.0 / 8},
		{"swaps two at most", Layer, policy.Adaptive, 3, 1, []string{"5677567"}, 2.0 / 7},
		{"swaps out the least recent", Layer, policy.Adaptive, 2, 1, []string{"105500"}, 4.0 / 6},
		{"a rare expert does not displace a common one", Global, policy.Default, 2, 1, []string{"0000120"}, 4.0 / 7},
	} {
		rows := run(t, func(config *Config) {
			config.Scope, config.Policies, config.RoundRows = c.scope, []string{c.policy}, c.roundRows
			config.Fractions = []float64{float64(c.slots) / 8}
		}, c.requests...)
		if math.Abs(rows[0].HitRate-c.want) > 1e-9 {
			t.Errorf("%s %s, %s: the hit rate is %v, want %v", c.scope, c.policy, c.why, rows[0].HitRate, c.want)
		}
	}
}

func TestFields(t *testing.T) {
	// With 0 and 1 present, the rounds miss 0, 1, 1 and 2 distinct experts.
	got := run(t, func(c *Config) {
		c.Scope, c.Policies, c.Fractions = Layer, []string{policy.Static}, []float64{0.25}
		c.RoundRows, c.LinkGiBps = 2, []float64{8, 2}
	}, "010755677")
	want := []Row{{0.25, policy.Static, 3.0 / 8, 1, 1.7, 500, 850, 6}}
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(0, 1e-9)); diff != "" {
		t.Error(diff)
	}
	var image bytes.Buffer
	if err := WritePlot(&image, "png", "title", got); err != nil {
		t.Fatal(err)
	}
	if _, err := png.Decode(&image); err != nil {
		t.Error(err)
	}
}

func TestNothingBeatsOptimal(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		requests := rapid.SliceOfN(rapid.StringMatching(`[0-7]{0,4}:[0-7]{1,30}`), 1, 3).Draw(t, "requests")
		scope, slots := rapid.SampledFrom([]string{Global, Layer}).Draw(t, "scope"), rapid.IntRange(0, 8).Draw(t, "slots")
		rows := run(t, func(c *Config) {
			c.Scope, c.Fractions = scope, []float64{float64(slots) / 8}
			c.Adapt.Swaps = 0 // A swap may load an expert that the round did not miss, which Belady's may not.
		}, requests...)
		for _, row := range rows {
			if optimal := rows[len(rows)-1]; row.HitRate > optimal.HitRate {
				t.Fatalf("%+v beats %+v", row, optimal)
			}
		}
	})
}

func TestAnExpertThatIsLostBetweenVisitsIsReadAgain(t *testing.T) {
	parsed, err := trace.Read(strings.NewReader(
		`{"format":"sluice-trace","version":2,"layers":2,"experts":1,"top_k":1,"expert_bytes":[1,1],"loop":{"first":0,"end":2,"visits":3}}
		{"request":"a","phase":"decode","experts":[[0],[0],[0],[0],[0],[0]]}`))
	if err != nil {
		t.Fatal(err)
	}
	config := DefaultConfig()
	config.Fractions, config.Policies = []float64{0.5, 1}, []string{policy.LRU}
	rows, err := Run(t.Context(), parsed, config)
	if err != nil || rows[0].MissesMean != 6 || rows[1].MissesMean != 2 || rows[1].HitRate != 4.0/6 {
		t.Errorf("got %+v (%v)", rows, err)
	}
}
