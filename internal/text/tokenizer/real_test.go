//go:build integration

package tokenizer

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealSameIDsAsTransformers(t *testing.T) {
	for _, name := range []string{"granite", "smol"} {
		compareWithReference(t, "reference", name, must(New(metadataOf(testmodel.Real(t, name, "bf16")))))
	}
}

func BenchmarkRealLoad(b *testing.B) {
	metadata := metadataOf(testmodel.Real(b, "granite", "bf16"))
	for b.Loop() {
		must(New(metadata))
	}
}
