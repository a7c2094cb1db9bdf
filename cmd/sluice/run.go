package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

type runFlags struct {
	input              inputFlags
	model              modelFlags
	engine             engineFlags
	transfer, logStats *choice
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Answer a prompt or a file of jobs, with the whole pipeline in this process",
		Long: `Run the whole pipeline in this process, with no port and no data folder. Text streams to stdout, and tables go
to stderr. With no prompt it reads stdin, or chats on a terminal.`,
		Example: `  sluice run "Why is the sky blue?"
  sluice run --temperature 0 --json < question.txt
  sluice run --jobs jobs.jsonl > results.jsonl`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), a, args) },
	}
	f.input.register(cmd.Flags())
	f.model.register(cmd.Flags())
	f.model.registerChat(cmd.Flags())
	f.engine.register(cmd.Flags())
	f.transfer, f.logStats = transferFlag(cmd.Flags()), logStatsFlag(cmd.Flags())
	return cmd
}

func (f *runFlags) run(ctx context.Context, a *app, args []string) error {
	input, err := f.input.read(ctx, args)
	if err != nil {
		return err
	}
	file, err := f.model.open(ctx, a)
	if err != nil {
		return err
	}

	n, err := startLocal(ctx, file, input.entries, node.Local{
		Engine:       f.engine.config(a, &f.model),
		Orchestrator: orchestrator.Config{QueueLimit: 1 + f.input.concurrency},
		Worker:       stages.Config{Transfer: f.transfer.value},
		Log:          a.log,
	})
	if err != nil {
		return err
	}
	defer n.Close()

	stats := a.statsLogger(f.logStats.value)
	input.printed = func(result client.Result) { // or a job's tables would cut into its text
		if result.Stats != nil {
			code := cmp.Or(result.Error, &client.Error{}).Code
			stats.Request(metrics.Request{ID: result.ID, ErrorCode: code, Stats: *result.Stats})
		}
	}
	run := n.Orchestrator.Run
	if f.input.jobsPath != "" {
		run = retryOverloaded(run)
	}
	err = input.answer(ctx, run)
	stats.Summary(n.Orchestrator.Metrics().Summary())
	return err
}
