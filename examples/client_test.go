//go:build integration

package examples

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestClientExamples(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	n, err := node.Connect(node.Config{Embedded: broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}})
	check(err)
	defer n.Close()
	file, err := gguf.Open(testmodel.GGUF(t, "moe", "q8_0"))
	check(err)
	model, err := node.Load(t.Context(), file, node.ModelStages(), engine.Config{Threads: 1})
	check(err)
	check(n.Work(model, stages.Config{}))
	check(n.Orchestrate(orchestrator.Config{Queue: &orchestrator.QueueConfig{QueueBytes: 8 << 20, ResultBytes: 8 << 20}}))
	book := filepath.Join(t.TempDir(), "book.txt")
	check(os.WriteFile(book, []byte(strings.Repeat("the river runs to the sea ", 60)), 0o600))

	for _, example := range []struct {
		args  []string
		wants map[string]int
	}{
		{[]string{"./jobs"}, map[string]int{"submitted: ": 1, "queued as ": 1, "jobs completed: ": 1}},
		{[]string{"./dropmiddle", "-streams", "2", "-words", "100", "-tail", "20", book},
			map[string]int{"perplexity": 2, "output tokens/s": 2}},
	} {
		args := append([]string{"run", example.args[0], "-nats", n.URL()}, example.args[1:]...)
		printed, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
		for want, times := range example.wants {
			if err != nil || strings.Count(string(printed), want) != times {
				t.Errorf("%s should print %q %d times: %v\n%s", example.args[0], want, times, err, printed)
			}
		}
	}
}
