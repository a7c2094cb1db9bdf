package node_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// So many choices make masks that are slower than a decode step, so these jobs leave the batch and come back.
func TestJobsWithSlowMasksGiveTheSameTokensTogetherAsAlone(t *testing.T) {
	const values = 5000
	choices := make([]string, values)
	for i := range choices {
		choices[i] = fmt.Sprintf(`{"const":%d}`, i)
	}
	schema := `{"type":"array","minItems":3,"maxItems":3,"items":{"anyOf":[` + strings.Join(choices, ",") + `]}}`
	jobs := []client.Job{parseJob(t, `{"prompt":"Hi","seed":1,"max_tokens":40,"ignore_eos":true}`)}
	for seed := range 2 {
		jobs = append(jobs, parseJob(t,
			`{"prompt":"Hi","seed":%d,"response_format":{"type":"json_schema","json_schema":{"schema":%s}}}`, seed, schema))
	}
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	for i, together := range runTogether(t, n, jobs) {
		if alone := run(t, n, jobs[i]); !slices.Equal(together.Tokens, alone.Tokens) {
			t.Errorf("job %d gave %q together and %q alone", i, together.Text, alone.Text)
		}
		var items []int
		if i > 0 && (json.Unmarshal([]byte(together.Text), &items) != nil || len(items) != 3 || slices.Max(items) >= values) {
			t.Errorf("job %d gave %q", i, together.Text)
		}
	}
}
