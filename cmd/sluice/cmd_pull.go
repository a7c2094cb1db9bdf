package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

func pullCommand(a *app) *cobra.Command {
	var model modelFlags
	cmd := &cobra.Command{
		Use:   "pull [MODEL]",
		Short: "Download, update or repair a model, convert it, and print the path of its GGUF file",
		Example: `  sluice pull
  sluice pull HuggingFaceTB/SmolLM2-135M-Instruct --quant bf16`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			options := model.options(a)
			options.Update, options.Verify = true, true
			path, err := checkpoint.Resolve(cmd.Context(), model.named(args), options)
			if err != nil {
				return err
			}
			file, err := gguf.Open(path) // so that a broken file is not reported as ready
			if err != nil {
				return err
			}
			defer file.Close()
			_, err = fmt.Fprintln(cmd.OutOrStdout(), path)
			return err
		},
	}
	model.register(cmd.Flags())
	return cmd
}
