// Package profile holds what is learned about a workload's use of one model's
// experts, and keeps it across restarts: use counts, a prompt classifier, and
// clusters of experts.
//
// Slices by key are indexed by layer × experts per layer + expert.
package profile

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	version      = 1
	maxFileBytes = 64 << 20
)

// Model identifies the model that a file belongs to.
type Model struct {
	Fingerprint string `json:"fingerprint"`
	Keys        int    `json:"experts"` // in all layers
}

// envelope is the stored form of each.
type envelope[T any] struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	Model   Model  `json:"model"`
	Data    T      `json:"data"`
}

// ErrForeign marks a file that is something else, or belongs to another model.
var ErrForeign = errors.New("not this model's")

// load refuses a file of another format, model or version.
func load[T any](path, format string, model Model) (data T, err error) {
	if info, err := os.Stat(path); err == nil && (!info.Mode().IsRegular() || info.Size() > maxFileBytes) {
		return data, fmt.Errorf("%w %s file: not a regular file of at most %d MiB", ErrForeign, format, maxFileBytes>>20)
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return data, err
	}
	var e envelope[T]
	if json.Unmarshal(text, &e) != nil || e.Format != format || e.Model != model {
		return data, fmt.Errorf("%w %s file", ErrForeign, format)
	}
	if e.Version != version {
		return data, fmt.Errorf("it has version %d, and this program reads version %d", e.Version, version)
	}
	return e.Data, nil
}

func save[T any](path string, mode os.FileMode, format string, model Model, data T) error {
	return wholefile.WriteMode(path, mode, func(out io.Writer) error {
		return json.NewEncoder(out).Encode(envelope[T]{format, version, model, data})
	})
}

func within(values []float64, low, high float64) bool {
	return !slices.ContainsFunc(values, func(v float64) bool { return !(v >= low && v <= high) })
}
