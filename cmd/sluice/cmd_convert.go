package main

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/checkpoint"
)

func convertCommand(a *app) *cobra.Command {
	var model modelFlags
	var output string
	cmd := &cobra.Command{
		Use:     "convert [MODEL]",
		Short:   "Convert a safetensors checkpoint to a GGUF file, and print its path",
		Example: `  sluice convert ./checkpoint --quant q4_k_m --output model.gguf`,
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			options := model.options(a)
			options.Verify = true
			switch {
			case output == "":
				output, err = checkpoint.Resolve(cmd.Context(), model.named(args), options)
			case strings.EqualFold(filepath.Ext(output), ".gguf"):
				err = checkpoint.Convert(cmd.Context(), model.named(args), output, options)
			default: // a typo could replace the checkpoint itself
				err = wrongCall("--output must name a file that ends in .gguf")
			}
			if err != nil {
				return err
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), output)
			return err
		},
	}
	defer commandGroup.open(cmd.Flags())()
	model.register(cmd.Flags())
	cmd.Flags().VarP(filePath(&output, "", "gguf"), "output", "o", "GGUF file to write (default: one in --cache-dir)")
	return cmd
}
