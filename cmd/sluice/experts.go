package main

import "github.com/spf13/cobra"

func expertsCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "experts",
		Short: "Record routing, size the expert cache, and make it faster",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			return wrongCall("name a tool: trace, simulate, calibrate or pack")
		},
	}
	cmd.AddCommand(expertsSimulateCommand())
	return cmd
}
