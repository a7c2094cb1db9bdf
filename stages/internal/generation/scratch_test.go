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

func TestCommonDivisorsFitTheirEstimate(t *testing.T) {
	for _, divisor := range strings.Fields("0.001 0.25 0.0625 60 997 1024 3600 86400") {
		job := jobWith(t, `"response_format":{"type":"json_schema","json_schema":{"strict":true,"schema":{"type":"number","multipleOf":`+
			divisor+`}}}`)
		if _, err := languageOf("").buildGrammar(job, ThinkingOff); err != nil {
			t.Errorf("%s: %v", divisor, err)
		}
	}
}
