package node_test

import (
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestAResultNamesTheKeywordThatWasNotEnforced(t *testing.T) {
	n := start(t, testmodel.GGUF(t, "moe", "q8_0"), oneThread())
	got := run(t, n, parseJob(t, `{"prompt":"Hi","max_tokens":4,"response_format":{"type":"json_schema","json_schema":{"schema":%s}}}`,
		`{"type":"array","uniqueItems":true}`))
	const want = `response_format.json_schema.schema: the keyword "uniqueItems" is not enforced`
	if !strings.HasPrefix(got.Text, "[") || len(got.Warnings) != 1 || !strings.HasPrefix(got.Warnings[0], want) {
		t.Errorf("got %q, with the warnings %q", got.Text, got.Warnings)
	}
}
