package node_test

import (
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/device/devicetest"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestASplitIsLossyOverTwoDevicesButNotOverTwoInstructionSets(t *testing.T) {
	t.Parallel()
	path, jobs := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)[:1]
	mixed := startSplit(t, path, "auto", engine.Config{}, engine.Config{ISA: "plain"})
	sameResults(t, runTogether(t, mixed.Node, jobs), runAlone(t, path, jobs))

	var onGPU engine.Config
	onGPU.GPU.Open = devicetest.New(t, 1<<30).Open
	got := run(t, startSplit(t, path, "auto", engine.Config{}, onGPU).Node, jobs[0])
	if !slices.Equal(got.Lossy, []string{"mixed_instruction_sets"}) {
		t.Errorf("the result of a CPU and a GPU is marked %q", got.Lossy)
	}
}

func TestInstructionSetsShareKVOnDisk(t *testing.T) {
	t.Parallel()
	path, jobs := testmodel.GGUF(t, "moe", "q8_0"), splitJobs(t)[1:2]
	config := engine.Config{Threads: 1, Prefix: engine.PrefixOptions{DiskBytes: 64 << 20, Dir: t.TempDir()}}
	writer, err := node.StartLocal(t.Context(), open(t, path), node.Local{Engine: config})
	check(t, err)
	want := runTogether(t, writer, jobs)
	writer.Close()

	config.ISA = "plain"
	got := runTogether(t, start(t, path, node.Local{Engine: config}), jobs)
	if usage := got[0].Usage; usage == nil || usage.CachedTokens == 0 {
		t.Errorf("the usage is %+v", usage)
	}
	want[0].Usage.CachedTokens = 0
	sameResults(t, got, want)
}
