package engine

import (
	"context"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/model"
)

// Fetch downloads and converts what file lacks of config.Layers, as [Open] does first. A whole file lacks nothing.
func Fetch(ctx context.Context, file *gguf.File, config Config) error {
	m, _, err := describe(file, config)
	if err != nil {
		return err
	}
	return file.Fetch(ctx, m.Tensors(m.Range))
}

// fetchIfItFits refuses a part that is too large for its memory before a download that may take hours.
func fetchIfItFits(ctx context.Context, file *gguf.File, m *model.Model, config Config) error {
	tensors := m.Tensors(m.Range)
	if file.Has(tensors) {
		return nil
	}
	if _, _, err := Plan(file, config); err != nil {
		return err
	}
	return file.Fetch(ctx, tensors)
}
