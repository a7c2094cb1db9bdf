//go:build integration

package checkpoint_test

import (
	"crypto/sha256"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestRealTensorsEqualThoseOfLlamaCpp(t *testing.T) {
	// SHA-256 of all tensors, in the order of their names, in the files that llama.cpp makes.
	for _, c := range []struct{ model, quant, want string }{
		{"smol", "bf16", "7f7e6bbb709844efc5bde0307b8c8266fb8c4db2561ae616484f0e562bce31ee"},
		{"granite", "q8_0", "0b7d3f3aa0c6b0f7ef06ec08a661658c9ba954d1fe1ab91504abb609c368594a"},
	} {
		t.Run(c.model, func(t *testing.T) {
			f := open(t, testmodel.Real(t, c.model, c.quant))
			hash := sha256.New()
			byName := func(a, b gguf.Tensor) int { return strings.Compare(a.Name, b.Name) }
			for _, tensor := range slices.SortedFunc(slices.Values(f.Tensors), byName) {
				must(io.Copy(hash, io.NewSectionReader(f, tensor.Offset, tensor.Bytes)))
			}
			if got := fmt.Sprintf("%x", hash.Sum(nil)); got != c.want {
				t.Errorf("got %s", got)
			}
		})
	}
}
