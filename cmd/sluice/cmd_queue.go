package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/jedib0t/go-pretty/v6/table"
	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// queueTimeout ends the wait for an orchestrator that is connected and does not answer. Forgetting a large batch takes longest.
const queueTimeout = time.Minute

func queueCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "queue",
		Short: "List, cancel and forget the batches of the durable queue",
		Long:  "List, cancel and forget the batches that 'submit --queue' and /v1/batches have put on a running server's durable queue.",
		Args:  cobra.NoArgs,
		RunE:  showHelp,
	}
	cmd.AddCommand(queueListCommand(a), queueCancelCommand(a), queueForgetCommand(a))
	return cmd
}

// withPipeline makes a command that asks a running server.
func withPipeline(a *app, cmd *cobra.Command, run func(ctx context.Context, pipeline *client.Client, args []string) error) *cobra.Command {
	var nats natsFlags
	nats.register(cmd.Flags())
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		conn, err := nats.connect(a, strings.Fields(cmd.CommandPath())[1])
		if err != nil {
			return err
		}
		defer conn.Close()
		ctx, cancel := context.WithTimeout(cmd.Context(), queueTimeout)
		defer cancel()
		err = run(ctx, client.New(conn, nats.prefix), args)
		if unknown, _ := errors.AsType[*client.Error](err); errors.Is(err, client.ErrUnknownBatch) {
			return fmt.Errorf("%s; 'sluice queue list' shows those that it has", unknown.Message)
		}
		return err
	}
	return cmd
}

func queueListCommand(a *app) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list",
		Short: "Show how far each batch has got",
		Args:  cobra.NoArgs,
	}
	defer commandGroup.open(cmd.Flags())()
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one line of JSON for each batch")
	return withPipeline(a, cmd, func(ctx context.Context, pipeline *client.Client, _ []string) error {
		batches, err := pipeline.Batches(ctx)
		if err != nil {
			return err
		}
		if !asJSON {
			_, err = io.WriteString(cmd.OutOrStdout(), batchTable(batches)+"\n")
			return err
		}
		for _, batch := range batches {
			if err := json.NewEncoder(cmd.OutOrStdout()).Encode(batch); err != nil {
				return err
			}
		}
		return nil
	})
}

func batchTable(batches []client.BatchStatus) string {
	if len(batches) == 0 {
		return "The queue has no batches."
	}
	t := table.NewWriter()
	t.SetStyle(table.StyleLight)
	t.AppendHeader(table.Row{"batch", "waiting", "answered", "failed", "cancelled", "started"})
	for _, b := range batches {
		row := table.Row{b.Name, b.Waiting, b.Answered, b.Failed, b.Cancelled, ""}
		if !b.Started.IsZero() {
			row[5] = b.Started.Local().Format("2006-01-02 15:04")
		}
		if b.Name == "" {
			row[0], row[2], row[3] = "(no batch)", "", ""
		}
		t.AppendRow(row)
	}
	return t.Render()
}

func queueCancelCommand(a *app) *cobra.Command {
	var unnamed bool
	cmd := &cobra.Command{
		Use:   "cancel BATCH...",
		Short: "Cancel a batch's waiting and running jobs, and keep its results",
		Long:  "Cancel a batch's waiting and running jobs. Its results stay, so submitting it again runs only the rest.",
		Args: func(cmd *cobra.Command, names []string) error {
			if unnamed && len(names) == 0 {
				return nil
			}
			return batchNames(cmd, names)
		},
	}
	defer commandGroup.open(cmd.Flags())()
	cmd.Flags().BoolVar(&unnamed, "no-batch", false, "cancel the jobs that were queued without a batch")
	return withPipeline(a, cmd, func(ctx context.Context, pipeline *client.Client, names []string) error {
		if unnamed {
			names = append(names, "")
		}
		for _, name := range names {
			status, err := pipeline.CancelBatch(ctx, name)
			if err != nil {
				return err
			}
			if name == "" {
				fmt.Fprintf(cmd.OutOrStdout(), "(no batch): %s cancelled\n", humanize.Comma(status.Cancelled))
				continue
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: %s cancelled, %s answered, %s failed\n",
				name, humanize.Comma(status.Cancelled), humanize.Comma(status.Answered), humanize.Comma(status.Failed))
		}
		return nil
	})
}

func queueForgetCommand(a *app) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "forget BATCH...",
		Short: "Cancel a batch, and delete its results",
		Long:  "Cancel a batch, and delete its results from the server. Submitting it again then computes every answer anew.",
		Args:  batchNames,
	}
	return withPipeline(a, cmd, func(ctx context.Context, pipeline *client.Client, names []string) error {
		for _, name := range names {
			status, err := pipeline.ForgetBatch(ctx, name)
			if err != nil {
				return err
			}
			fmt.Fprintf(cmd.OutOrStdout(), "%s: forgotten, with %s results\n", name, humanize.Comma(status.Answered+status.Failed))
		}
		return nil
	})
}

// batchNames refuses an empty name, which an unset shell variable gives, and which the server takes for the jobs without a batch.
func batchNames(_ *cobra.Command, names []string) error {
	if len(names) == 0 {
		return errors.New("name a batch; 'sluice queue list' shows them")
	}
	for _, name := range names {
		if !wire.ValidBatch(name) {
			return fmt.Errorf("a batch's name is one line of text, of 1 to %d bytes (found %q)", wire.MaxBatchBytes, wire.Clip(name, 80))
		}
	}
	return nil
}
