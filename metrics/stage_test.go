package metrics

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
)

func same[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateApprox(1e-6, 1e-9)); diff != "" {
		t.Errorf("(-want +got)\n%s", diff)
	}
}

func TestReportsMergeByRule(t *testing.T) {
	figures := func(frames, rate, step float64) Figures {
		return Figures{
			"frames": {Value: frames, Merge: Sum}, "sample_rate": {Value: rate, Merge: First},
			"step_ms": {Value: step, Merge: Last},
		}
	}
	var s Stage
	s.Add(Stage{
		Replica: "a", BatchSize: 1, TokensOut: 2, GenMS: 10, OutputUnits: 2, FirstOutputMS: 4, GapsMS: []float64{6},
		Figures: figures(100, 22050, 7),
	})
	s.Add(Stage{
		BatchSize: 3, TokensOut: 3, GenMS: 14, OutputUnits: 3, FirstOutputMS: 9, GapsMS: []float64{5, 4},
		Figures: figures(50, 8000, 0),
	})
	s.deriveRates(nil)
	same(t, Stage{
		Replica: "a", BatchSize: 3, TokensOut: 5, GenMS: 24, OutputUnits: 5, FirstOutputMS: 4, GapsMS: []float64{6, 5, 4},
		Figures: figures(150, 22050, 0), TimePerUnitMS: 5, TokensPerSecond: 5 / 0.024,
	}, s)
}

func TestAFigureMayBeABareNumber(t *testing.T) {
	var got Figures
	if err := json.Unmarshal([]byte(`{"frames": 3, "rate": {"value": 8000, "merge": "first"}}`), &got); err != nil {
		t.Fatal(err)
	}
	same(t, Figures{"frames": {Value: 3}, "rate": {Value: 8000, Merge: First}}, got)
}

func TestAStageRecordIsBounded(t *testing.T) {
	var s Stage
	s.Figures.add(strings.Repeat("n", maxFigureNameBytes+1), Figure{Value: 1})
	same(t, 0, len(s.Figures))
	for i := range 1000 {
		s.Add(Stage{GapsMS: make([]float64, 100), Figures: Figures{fmt.Sprint(i): {Value: 1}}})
	}
	same(t, []int{maxGaps, maxFigures}, []int{len(s.GapsMS), len(s.Figures)})
}
