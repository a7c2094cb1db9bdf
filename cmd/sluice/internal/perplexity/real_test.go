//go:build integration

package perplexity

import (
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

func TestRealPerplexityIsLlamaCpps(t *testing.T) {
	// From `llama-perplexity -c 512 --chunks 4` at 0c1e570, on the same tensors and text.
	const want = 10.8170
	root, err := exec.Command("go", "env", "GOROOT").Output()
	if err != nil {
		t.Fatal(err)
	}
	book, err := os.ReadFile(filepath.Join(strings.TrimSpace(string(root)), "src", "testdata", "Isaac.Newton-Opticks.txt"))
	if err != nil {
		t.Fatal(err)
	}
	file, e := open(t, testmodel.Real(t, "granite", "q8_0"))
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		t.Fatal(err)
	}
	got, err := Measure(t.Context(), e, tok.Encode(string(book[20000:36000])), Options{Window: 512, Windows: 4}, func(int) {})
	if err != nil || math.Abs(got.Perplexity/want-1) > 0.01 {
		t.Errorf("got %+v, want a perplexity within 1%% of %v (%v)", got, want, err)
	}
}
