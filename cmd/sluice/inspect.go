package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/inspect"
)

func inspectCommand(a *app) *cobra.Command {
	var (
		model       modelFlags
		sizes       engineFlags
		all, asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "inspect [MODEL]",
		Short: "Print a model's shape, weight types and sizes, and how it would run here",
		Example: `  sluice inspect model.gguf --all
  sluice inspect model.gguf --memory 768M`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			model.model = model.named(args)
			file, err := model.open(cmd.Context(), a)
			if err != nil {
				return err
			}
			defer file.Close()
			description, err := inspect.Describe(file, sizes.config(a, &model), all)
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
	cmd.Flags().BoolVar(&all, "all", false, "also list the metadata and every tensor")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON instead of tables")
	return cmd
}
