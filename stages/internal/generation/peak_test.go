//go:build !race

// These start no goroutines of their own, and the race detector would make their collections take minutes.

package generation

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/heap"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire/footprint"
)

func TestAnAutomatonIsMadeOrGivenUpWithinItsScratch(t *testing.T) {
	if !heap.InExactProcess(t) {
		return
	}
	pattern := func(source string) string { return `{"type":"string","pattern":` + constrain.Quote(source) + `}` }
	for _, schema := range []string{
		pattern(`^(?!.*a.{30})`), pattern(`^a{99999}b`), pattern(`^a{5000}b`), pattern(`^(a?){3000}b`), pattern(`(?<=a.{20})b`),
		pattern(strings.Repeat(`(?=.*a.{9})`, 30)), pattern(strings.Repeat(`\pL`, 5000)), pattern(strings.Repeat(`\b$`, 15000)),
		`{"type":"number","multipleOf":99991}`,
	} {
		job := jobWith(t, asFormat(schema))
		var err error
		peakBytes, _ := heap.Measure(func() { _, err = languageOf("").buildGrammar(job, ThinkingOff) })
		if most := footprint.GrammarBytes(job) + constrain.ScratchBytes; err != nil || peakBytes > most {
			t.Errorf("%.60s took %d of %d bytes: %v", schema, peakBytes, most, err)
		}
		t.Logf("%.60s took %d bytes beside its nodes", schema, peakBytes-int64(constrain.BytesPerNode/2*footprint.GrammarStates(job)))
	}
}

func TestAGrammarIsBuiltWithinItsEstimate(t *testing.T) {
	if !heap.InExactProcess(t) {
		return
	}
	// Stacks are counted in spans of 32 KiB, and the measuring itself may begin one for its goroutine and one for a thread.
	const stackSpansBytes = 2 * 32 << 10
	allocated := map[string]int64{}
	for _, scale := range []int{1, 10} {
		for name, c := range costlyJobs(scale) {
			job, language := jobWith(t, c.fields), languageOf(c.template)
			var grammar *constrain.Grammar
			var err error
			peakBytes, allocatedBytes := heap.Measure(func() { grammar, err = language.buildGrammar(job, ThinkingPossible) })
			isExponential := strings.HasPrefix(name, "overlapping") || strings.HasPrefix(name, "multiplied")
			if warnings := grammar.Warnings(); len(warnings) > 0 != isExponential {
				t.Errorf("%s at scale %d has the warnings %q", name, scale, warnings)
			}
			t.Logf("%s at %d: %d of %d bytes", name, scale, peakBytes, footprint.GrammarBytes(job))
			if err != nil || peakBytes > footprint.GrammarBytes(job)+stackSpansBytes {
				t.Errorf("%s at scale %d took %d bytes, and the estimate is %d: %v", name, scale, peakBytes,
					footprint.GrammarBytes(job), err)
			}
			if scale == 10 && allocatedBytes > 20*allocated[name] {
				t.Errorf("%s allocated %d bytes, and %d at ten times the size", name, allocated[name], allocatedBytes)
			}
			allocated[name] = allocatedBytes
		}
	}
}
