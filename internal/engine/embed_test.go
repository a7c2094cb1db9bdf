package engine

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// openEmbedder opens a model that has no output matrix.
func openEmbedder(t *testing.T, poolingType int, config Config) *Engine {
	file := openFile(t, familyPath(t, "qwen3"))
	file.Metadata["qwen3.pooling_type"] = uint32(poolingType)
	e, err := Open(t.Context(), file, config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { e.Close() })
	return e
}

func embed(t *testing.T, e *Engine, tokens []int32) ([]float32, error) {
	s := e.NewSequence()
	defer s.Release()
	pooled, _, err := s.Embed(t.Context(), tokens)
	return pooled, err
}

func TestEmbeddingsMatchTransformersAndKeepTheirBits(t *testing.T) {
	tokens, pooled := testmodel.Pooled(t)
	for i, want := range pooled {
		cold := openEmbedder(t, i+1, Config{Threads: 1, Prefix: noPrefixes()})
		alone, err := embed(t, cold, tokens)
		if err != nil || !(relativeError(alone, want) < 0.005) {
			t.Fatalf("pooling type %d: got %v, want %v (%v)", i+1, alone, want, err)
		}
		config := Config{Threads: 2, PrefillChunk: 100, MaxBatch: 3}
		split := &testRing{hop: func(int, []byte) {}}
		for _, part := range []string{"1/2", "2/2"} {
			split.engines = append(split.engines, openEmbedder(t, i+1, withLayers(t, config, part)))
		}
		split.join(t)
		logits := generateAlone(t, cold, tokens, 3)
		for _, e := range []*Engine{openEmbedder(t, i+1, config), split.engines[0]} {
			var group sync.WaitGroup
			for range 3 {
				group.Go(func() {
					if got, err := embed(t, e, tokens); !slices.Equal(got, alone) {
						t.Errorf("pooling type %d: other bits than alone (%v)", i+1, err)
					}
				})
				group.Go(func() {
					if !slices.Equal(generateAlone(t, e, tokens, 3), logits) {
						t.Error("a prompt has other logits beside embeddings")
					}
				})
			}
			group.Wait()
		}
		split.stop()
	}
}

func TestEmbedRefuses(t *testing.T) {
	const first, rank = 2, 4
	if _, err := embed(t, openEmbedder(t, rank, Config{Threads: 1}), []int32{1}); !errors.Is(err, ErrNoPooling) {
		t.Errorf("a reranker: %v", err)
	}
	e := openEmbedder(t, first, Config{Threads: 1, Context: 64})
	if _, err := embed(t, e, randomTokens(1, 65)); !errors.Is(err, ErrContextExceeded) {
		t.Errorf("a long text: %v", err)
	}
	if _, err := embed(t, e, nil); err == nil {
		t.Error("no tokens give an embedding")
	}
}
