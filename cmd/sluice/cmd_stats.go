package main

import (
	"context"
	"encoding/json"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/tables"
)

// statsTimeout ends the wait for an orchestrator that is connected and does not answer.
const statsTimeout = 15 * time.Second

func statsCommand(a *app) *cobra.Command {
	var history historyFlags
	var query *metrics.HistoryQuery // nil for the summary
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "stats [--slowest|--failed|--recent [N]]",
		Short: "Print a running server's timings, workers, queue and tuning advice, or list its slowest jobs",
		Long: `Print a running server's timings, workers, queue and tuning advice, summed over all its orchestrators.

With --slowest, --failed or --recent, list jobs from its history instead, which goes back a week.`,
		Example: `  sluice stats
  sluice stats --slowest 20 --since 2h
  sluice stats --failed --since 14:00 --until 14:30
  sluice stats --batch reviews`,
		Args: cobra.MaximumNArgs(1),
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			query, err = history.query(args)
			return err
		},
	}
	defer commandGroup.open(cmd.Flags())()
	history.register(cmd.Flags(), time.Now())
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON, as /v1/stats or /v1/requests does")
	return withPipeline(a, cmd, func(ctx context.Context, pipeline *client.Client, _ []string) error {
		ctx, cancel := context.WithTimeout(ctx, statsTimeout)
		defer cancel()
		if query != nil {
			list, err := pipeline.History(ctx, *query)
			if err != nil {
				return err
			}
			return printAnswer(cmd, asJSON, list, tables.History(*query, list, time.Now()))
		}
		summary, err := pipeline.Stats(ctx)
		if err != nil {
			return err
		}
		return printAnswer(cmd, asJSON, summary, tables.StatusTables(summary))
	})
}

func printAnswer(cmd *cobra.Command, asJSON bool, answer any, text string) error {
	if asJSON {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(answer)
	}
	_, err := io.WriteString(cmd.OutOrStdout(), text)
	return err
}
