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
	transfer, logStats string
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Answer a prompt or a file of jobs, or chat, without a server",
		Long: `Load a model and answer a prompt, without a server. The answer streams to stdout, and timing tables go to
stderr. With no prompt it reads one from stdin, or starts a chat if stdin is a terminal.`,
		Example: `  sluice run "Why is the sky blue?"
  sluice run --temperature 0 --json < question.txt
  sluice run --jobs jobs.jsonl > results.jsonl`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), a, args) },
	}
	f.input.register(cmd.Flags())
	f.model.register(cmd.Flags())
	f.model.registerChat(cmd.Flags())
	f.engine.register(cmd.Flags())
	transferFlag(cmd.Flags(), &f.transfer)
	logStatsFlag(cmd.Flags(), &f.logStats)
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

	n, err := startLocal(ctx, file, input.heapBytes(), node.Local{
		Engine:       f.engine.config(a, &f.model),
		Orchestrator: orchestrator.Config{QueueLimit: 1 + f.input.concurrency},
		Worker:       stages.Config{Transfer: f.transfer},
		Log:          a.log,
	})
	if err != nil {
		return err
	}
	defer n.Close()

	stats := a.statsLogger(f.logStats)
	input.printed = func(result client.Result) { // after the job's text, so that its tables do not interrupt that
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
