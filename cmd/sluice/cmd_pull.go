package main

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
)

func pullCommand(a *app) *cobra.Command {
	var model modelFlags
	var part engineFlags // only its layers
	cmd := &cobra.Command{
		Use:   "pull [MODEL]",
		Short: "Download, update or repair a model, convert it, and print the path of its GGUF file",
		Example: `  sluice pull
  sluice pull HuggingFaceTB/SmolLM2-135M-Instruct --quant bf16
  sluice pull --layers 2/2`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if part.engine.Layers.IsAuto() {
				return wrongCall("--layers auto gets its layers only in a running pipeline: give a range, such as 0-11, or a part, such as 1/2")
			}
			options := model.options(a)
			options.Update, options.Verify = true, true
			var path string
			if part.hasLayers() {
				path, err = pullPart(cmd.Context(), model.named(args), part.engine, options)
			} else {
				path, err = pullWhole(cmd.Context(), model.named(args), options)
			}
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
	model.register(cmd.Flags())
	part.registerLayers(cmd.Flags(), "fetch only what a worker with these --layers needs, such as 0-11, or 1/2 for the first half")
	return cmd
}

func pullWhole(ctx context.Context, model string, options checkpoint.Options) (path string, err error) {
	path, err = checkpoint.Resolve(ctx, model, options)
	if err != nil {
		return "", err
	}
	file, err := gguf.Open(path) // so that a broken file is not reported as ready
	if err != nil {
		return "", err
	}
	return path, file.Close()
}

// pullPart returns the path of the partial file, or of the whole one if that is present.
func pullPart(ctx context.Context, model string, config engine.Config, options checkpoint.Options) (path string, err error) {
	fetch := func(file *gguf.File) error { return engine.Fetch(ctx, file, config) }
	file, err := checkpoint.OpenPart(ctx, model, checkpoint.Part{HasProjector: config.Layers.HasFirst(), Fetch: fetch}, options)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return file.Shards[0].Path, fetch(file) // which refuses wrong layers of a whole file too
}
