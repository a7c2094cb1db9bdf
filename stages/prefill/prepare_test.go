package prefill

import (
	"runtime"
	"testing"

	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestOnlyTheChoicesOfARequestShareAPrompt(t *testing.T) {
	s := &stage{prompts: promptsOf(t, testmodel.GGUF(t, "moe", "q8_0"))}
	ann := rank.Owner{Tenant: "ann", Request: "1"}
	promptOf := func(body string, owner rank.Owner) *[]int32 {
		prompt, err := s.sharedPrompt(decodeJob(t, body), owner, 256)
		if err != nil {
			t.Fatal(err)
		}
		return &prompt.tokens
	}
	first := promptOf(`{"prompt":"Hi","id":"a","seed":1}`, ann)
	runtime.GC()
	if promptOf(`{"prompt":"Hi","id":"b","seed":2,"temperature":0.5}`, ann) != first {
		t.Error("a choice was tokenized again")
	}
	for body, owner := range map[string]rank.Owner{
		`{"prompt":"Hi"}`: {Tenant: "bob", Request: "1"}, `{"prompt":"Ho"}`: ann, `{"prompt":"Hi","raw":true}`: ann,
		`{"prompt":"Hi","date":"2020-01-01"}`: ann, `{"prompt":"Hi","chat_template_kwargs":{"a":1}}`: ann,
	} {
		if promptOf(body, owner) == first {
			t.Errorf("%s of %s got the first job's prompt", body, owner.Tenant)
		}
	}
}
