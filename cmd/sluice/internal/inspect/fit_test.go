package inspect

import (
	"maps"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func openTiny(t *testing.T) *gguf.File {
	file, err := gguf.Open(testmodel.GGUF(t, "moe", "bf16"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { file.Close() })
	return file
}

func TestFitIsWhatTheEngineDoes(t *testing.T) {
	file := openTiny(t)
	least := fit(file, engine.Config{MemoryBytes: 1 << 30}).LeastMemoryBytes
	for bytes, runs := range map[int64]bool{least - 1: false, least: true, 1 << 30: true} {
		config := engine.Config{MemoryBytes: bytes}
		got := fit(file, config)
		e, err := engine.Open(t.Context(), file, config)
		if got.Runs != runs || (err == nil) != runs || got.LeastMemoryBytes != least {
			t.Fatalf("with %d bytes, got %+v, and the engine says %v", bytes, got, err)
		}
		if !runs {
			continue
		}
		if info := e.Info(); got.Context != info.Context || got.CacheBytes != info.Budget.CacheBytes || got.Reason != "" {
			t.Errorf("with %d bytes, got %+v, and the engine chose %+v", bytes, got, info)
		}
		e.Close()
	}
}

func TestThePredictionHeadIsNamed(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen3_5_head")
	file, err := gguf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	// Matrices of F16: the projection, gated queries, keys and values, the output, and the network. Norms of F32.
	const headBytes = 2*64*(128+256+2*64+128+3*64) + 4*(5*64+2*32)
	ample := describe(file, engine.Config{MemoryBytes: 1 << 30}, false)
	if ample.Layers != 2 || ample.HeadBytes != headBytes || !ample.Fit.UsesHead {
		t.Errorf("got %+v", ample)
	}
	var tables strings.Builder
	err = describe(file, engine.Config{MemoryBytes: ample.Fit.LeastMemoryBytes}, false).WriteTables(&tables)
	if err != nil || !strings.Contains(tables.String(), "not used: with it, the memory budget") {
		t.Errorf("with the least memory (%v):\n%s", err, &tables)
	}
}

func TestFitOfAPart(t *testing.T) {
	file := openTiny(t)
	part := func(layers string) Fit {
		selection, err := model.ParseSelection(layers)
		if err != nil {
			t.Fatal(err)
		}
		return fit(file, engine.Config{MemoryBytes: 1 << 30, Layers: selection})
	}
	whole, first, second := part("1/1"), part("1/2"), part("2/2")
	if whole.Layers != "" || first.Layers != "0-0" || !strings.HasPrefix(second.Layers, "1-") {
		t.Errorf("the whole holds %q, and the parts %q and %q", whole.Layers, first.Layers, second.Layers)
	}
	if first.CacheBytes+second.CacheBytes != whole.CacheBytes || second.LeastMemoryBytes >= whole.LeastMemoryBytes {
		t.Errorf("the parts %+v and %+v do not make %+v", first, second, whole)
	}
	if got := part("0-99"); got.Runs || !strings.Contains(got.Reason, "no layers 0-99") {
		t.Errorf("got %+v", got)
	}
}

func TestFitNamesTheObstacle(t *testing.T) {
	file := openTiny(t)
	sound := file.Metadata
	for _, c := range []struct {
		key, value, want string
		runs             bool
	}{
		{"general.architecture", "t5", `"t5" is not supported`, false},
		{"tokenizer.ggml.pre", "falcon", `"falcon" is not supported`, false},
		{"tokenizer.chat_template", "{% if %", "only raw prompts", true},
	} {
		file.Metadata = maps.Clone(sound)
		file.Metadata[c.key] = c.value
		if got := fit(file, engine.Config{MemoryBytes: 1 << 30}); got.Runs != c.runs || !strings.Contains(got.Reason, c.want) {
			t.Errorf("%s: got %+v", c.key, got)
		}
	}
}
