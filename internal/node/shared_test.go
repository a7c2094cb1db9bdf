package node_test

import (
	"reflect"
	"testing"

	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// A shared process announces a model's context and batches before it loads the model.
func TestAPreviewIsWhatTheEngineChooses(t *testing.T) {
	for _, family := range []string{"llama3", "qwen3_moe", "qwen3_5_moe"} {
		path, _, _ := testmodel.Family(t, family)
		file, config := open(t, path), engine.Config{Threads: 1, Turns: cpu.NewTurns(), IsShare: true}
		t.Cleanup(func() { file.Close() })
		outline, err := engine.Measure(file, config)
		check(t, err)
		for _, config.MemoryBytes = range []int64{outline.LeastBytes, outline.WantedBytes} {
			want, _, err := engine.Preview(file, config)
			check(t, err)
			e, err := engine.Open(t.Context(), file, config)
			check(t, err)
			got := e.Info()
			check(t, e.Close())
			if !reflect.DeepEqual(got, want) {
				t.Errorf("%s: the engine chose %+v, and the preview %+v", family, got, want)
			}
			if b := got.Budget; config.MemoryBytes == outline.WantedBytes && b.CacheBytes != b.ExpertBytes {
				t.Errorf("%s: what it wants holds %d of %d bytes of experts", family, b.CacheBytes, b.ExpertBytes)
			}
		}
	}
}
