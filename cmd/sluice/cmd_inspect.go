package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/cmd/sluice/internal/inspect"
)

func inspectCommand(a *app) *cobra.Command {
	var model modelFlags
	var sizes engineFlags
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "inspect [MODEL]",
		Short: "Print a model's shape, weight types and sizes, and how it would run here, without downloading it",
		Example: `  sluice inspect model.gguf --all
  sluice inspect org/repo:Q4_K_M --memory 6G`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			description, err := inspect.Model(cmd.Context(), model.named(args), model.options(a), sizes.config(a, &model), all)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(description)
			}
			return description.WriteTables(cmd.OutOrStdout())
		},
	}
	defer commandGroup.open(cmd.Flags())()
	model.register(cmd.Flags())
	sizes.register(cmd.Flags())
	sizes.registerLayers(cmd.Flags(), "plan for a worker that holds only these layers, such as 0-11, or 1/2 for the first half")
	cmd.Flags().BoolVar(&all, "all", false, "also list the metadata and every tensor")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	return cmd
}
