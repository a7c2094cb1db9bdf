//go:build integration

package testmodel

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
)

// Real returns the GGUF file of a model that is named below. It shares its downloads and conversions with the command.
func Real(t testing.TB, name, quant string) (path string) {
	t.Helper()
	repo := map[string]string{
		"granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
		"smol":    "HuggingFaceTB/SmolLM2-135M-Instruct",
		"smolvlm": "HuggingFaceTB/SmolVLM-256M-Instruct",
		"minilm":  "sentence-transformers/all-MiniLM-L6-v2",
		"e5":      "intfloat/e5-small-v2",
		"marco":   "cross-encoder/ms-marco-MiniLM-L6-v2",
	}[name]
	cache, err := os.UserCacheDir()
	must(t, err)
	path, err = checkpoint.Resolve(t.Context(), repo, checkpoint.Options{Quant: quant, CacheDir: filepath.Join(cache, "sluice")})
	must(t, err)
	return path
}
