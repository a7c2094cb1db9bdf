package node_test

import (
	"testing"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/stages"
)

// The format leaves the tiny model one answer. Its KV and its plan go to decode through NATS.
func TestAContinuedAnswerHoldsOnlyTheNewText(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), node.Local{Worker: stages.Config{Transfer: "nats"}})
	for fields, want := range map[string]string{
		``: " five", `,"continue_final_message":false`: "One, two, three, four, five",
	} {
		got := run(t, n, parseJob(t, `{"messages":[{"role":"user","content":"Count."},{"role":"assistant","content":"One, two, three, four,"}],
			"response_format":{"type":"regex","regex":"One, two, three, four, five"}%s}`, fields))
		if got.Text != want {
			t.Errorf("%s: got %q, want %q", fields, got.Text, want)
		}
	}
}
