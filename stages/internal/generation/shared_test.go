package generation

import (
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/text/constrain"
)

func TestJobsThatComeTogetherWaitForOneValueOrFailure(t *testing.T) {
	for _, want := range []error{nil, errors.New("too long")} {
		synctest.Test(t, func(t *testing.T) {
			var shared Shared[[]int32]
			var builds atomic.Int32
			var jobs sync.WaitGroup
			value := new([]int32)
			for range 16 {
				jobs.Go(func() {
					got, err := shared.Get("key", func() (*[]int32, error) {
						builds.Add(1)
						time.Sleep(time.Second) // until all others wait
						return value, want
					})
					if got != value || !errors.Is(err, want) {
						t.Errorf("got %p and %v", got, err)
					}
				})
			}
			jobs.Wait()
			if builds.Load() != 1 {
				t.Errorf("%d builds", builds.Load())
			}
		})
	}
}

func TestAGrammarIsSharedWithinATenantWhileAJobHasIt(t *testing.T) {
	const tools = `"tools":[{"function":{"name":"f","strict":true}}]`
	language := languageOf("<tool_call> <think>")
	grammarOf := func(fields string, thinking Thinking, tenant string) *constrain.Grammar {
		grammar, err := language.grammar(jobWith(t, fields), thinking, tenant)
		if err != nil {
			t.Fatal(err)
		}
		return grammar
	}
	first := grammarOf(tools+`,"seed":1`, ThinkingOff, "ann")
	runtime.GC()
	if grammarOf(tools+`,"seed":2,"id":"b"`, ThinkingOff, "ann") != first {
		t.Error("another choice has a grammar of its own")
	}
	for i, other := range []*constrain.Grammar{
		grammarOf(tools, ThinkingOff, "bob"), grammarOf(tools, ThinkingOpen, "ann"),
		grammarOf(tools+`,"tool_choice":"required"`, ThinkingOff, "ann"),
		grammarOf(tools+`,"parallel_tool_calls":false`, ThinkingOff, "ann"),
		grammarOf(tools+","+asFormat("{}"), ThinkingOff, "ann"),
	} {
		if other == first {
			t.Errorf("job %d has the first one's grammar", i)
		}
	}
	for deadline := time.Now().Add(time.Minute); ; runtime.GC() {
		entries := 0
		for range language.grammars.values.Range {
			entries++
		}
		if entries == 0 {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("%d grammars outlast their jobs", entries)
		}
	}
}
