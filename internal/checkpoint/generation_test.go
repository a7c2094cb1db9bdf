package checkpoint

import (
	"encoding/json"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

func TestSuppressedTokensAreConverted(t *testing.T) {
	var generation generationConfig
	if err := json.Unmarshal([]byte(`{"suppress_tokens": [7, 9]}`), &generation); err != nil {
		t.Fatal(err)
	}
	metadata := gguf.Metadata{}
	generation.describeSampling(metadata)
	if got, _ := metadata.Ints("tokenizer.ggml.suppress_tokens"); !slices.Equal(got, []int{7, 9}) {
		t.Errorf("got %v", got)
	}
}
