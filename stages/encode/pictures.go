// Package encode is the stage that runs encoders. For a chat with images it comes before prefill, and makes the rows of the tiles
// that prefill asks for. For a job that embeds or reranks it is the only stage.
package encode

import (
	"context"
	"fmt"
	"time"

	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/supply"
)

// Name is the stage's name.
const Name = "encode"

// NewPictures returns the stage for a language model's image encoder.
func NewPictures(model *vision.Model) stages.Stage {
	return stages.Func(func(ctx context.Context, task *stages.Task) error {
		task.Watch(model.Pool.Progress)
		pictures, err := judge(model, task)
		if err != nil {
			return err
		}
		defer model.Forget(pictures)
		encoder := supply.Encoder{Identity: model.Fingerprint, Processor: model.Processor}
		return supply.Serve(ctx, task, encoder, func(tile supply.Tile) ([]float32, error) {
			if tile.Picture >= len(pictures) || tile.Index >= len(pictures[tile.Picture].Layout.Tiles) {
				return nil, fmt.Errorf("the next stage asks for tile %d of image %d, which the job lacks", tile.Index+1, tile.Picture+1)
			}
			rows, busy, err := model.Rows(ctx, pictures[tile.Picture], tile.Index)
			if err == nil {
				reportTiles(task, 1, busy)
			}
			return rows, err
		})
	})
}

// judge refuses a job for any of its pictures before the first is decoded.
func judge(model *vision.Model, task *stages.Task) ([]*vision.Picture, error) {
	pictures, err := model.Pictures(task.Job())
	if err != nil {
		return nil, err
	}
	for _, p := range pictures {
		if err := model.CheckRoom(p); err != nil {
			return nil, err
		}
		if warning := model.Warning(p); warning != "" {
			task.Report(stages.Report{Warnings: []string{warning}})
		}
		if model.CanHalve(p) {
			task.Report(stages.Report{Figures: metrics.Figures{metrics.FigureLargeImages: {Value: 1}}})
		}
		task.Report(stages.Report{Figures: metrics.Figures{
			metrics.FigureImages: {Value: 1}, metrics.FigurePixels: {Value: float64(p.Pixels())},
			metrics.FigureImageTokens: {Value: float64(p.Layout.Rows())}, "tiles": {Value: float64(len(p.Layout.Tiles))},
		}})
	}
	reportTiles(task, 0, 0)
	return pictures, nil
}

func reportTiles(task *stages.Task, tiles int, busy time.Duration) {
	task.Report(stages.Report{Figures: metrics.Figures{
		"encoded_tiles": {Value: float64(tiles)}, "encode_ms": {Value: metrics.Milliseconds(busy)},
	}})
}
