package main

import (
	"context"
	"errors"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics/tables"
)

func explainCommand(a *app) *cobra.Command {
	var batch string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "explain ID",
		Short: "Print where one job's time went, and what would have helped",
		Long: `Print the timeline, the ledger and the advice of a job that has ended on a running server, also before its last restart.

ID is the job's id, the id of its HTTP answer, its X-Request-Id, or its trace id. 'sluice stats --slowest' lists ids.`,
		Example: `  sluice explain chatcmpl-7kq2m4xw5ze3bnra
  sluice explain --batch reviews row-17`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give the id of one job; 'sluice stats --recent' lists some")
			}
			return nil
		},
	}
	defer commandGroup.open(cmd.Flags())()
	cmd.Flags().StringVar(&batch, "batch", "", "`name` of the batch in which the job has this id")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print the records as JSON, as /v1/requests/ID does")
	return withPipeline(a, cmd, func(ctx context.Context, pipeline *client.Client, args []string) error {
		ctx, cancel := context.WithTimeout(ctx, statsTimeout)
		defer cancel()
		found, err := pipeline.Explain(ctx, batch, args[0])
		if cause, isCoded := errors.AsType[*client.Error](err); isCoded {
			return errors.New(cause.Message)
		}
		if err != nil {
			return err
		}
		return printAnswer(cmd, asJSON, found, tables.Explain(found, time.Now()))
	})
}
