package main

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics/tables"
)

// statsTimeout ends the wait for an orchestrator that is connected and does not answer.
const statsTimeout = 10 * time.Second

func statsCommand(a *app) *cobra.Command {
	var nats natsFlags
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "stats",
		Short: "Print a running server's timings, workers, queue and tuning advice",
		Long:  "Print a running server's timings, workers, queue and tuning advice, summed over all its orchestrators.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			conn, err := nats.connect(a, "stats")
			if err != nil {
				return err
			}
			defer conn.Close()
			ctx, cancel := context.WithTimeout(cmd.Context(), statsTimeout)
			defer cancel()
			summary, err := client.New(conn, nats.prefix).Stats(ctx)
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(summary)
			}
			_, err = io.WriteString(cmd.OutOrStdout(), tables.StatusTables(summary))
			return err
		},
	}
	defer commandGroup.open(cmd.Flags())()
	nats.register(cmd.Flags())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the summary as JSON, as /v1/stats does")
	return cmd
}
