package main

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/inspect"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/engine"
)

func inspectCommand(a *app) *cobra.Command {
	var (
		model       modelFlags
		sizes       engineFlags
		layers      layersFlag
		all, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "inspect [MODEL]",
		Short: "Print a model's shape, weight types and sizes, and how it would run here, without downloading it",
		Example: `  sluice inspect model.gguf --all
  sluice inspect org/repo:Q4_K_M --memory 6G`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			config := sizes.config(a, &model)
			config.Layers = layers.selection
			description, err := describeModel(cmd.Context(), model.named(args), model.options(a), config, all)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(description)
			}
			return description.WriteTables(cmd.OutOrStdout())
		},
	}
	model.register(cmd.Flags())
	sizes.register(cmd.Flags())
	cmd.Flags().Var(&layers, "layers", "size a worker that holds only these layers, such as 0-11, or a part, such as 1/2")
	cmd.Flags().BoolVar(&all, "all", false, "also list the metadata and every tensor")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	return cmd
}

func describeModel(ctx context.Context, model string, options checkpoint.Options, config engine.Config, all bool) (*inspect.Description, error) {
	file, missingBytes, err := checkpoint.Peek(ctx, model, options)
	if refusal, ok := errors.AsType[checkpoint.Refusal](err); ok {
		return &inspect.Description{Path: model, Fit: inspect.Fit{Reason: refusal.Error()}}, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	description, err := inspect.Describe(file, config, all)
	if err != nil {
		return nil, err
	}
	description.DownloadBytes = missingBytes
	return description, nil
}
