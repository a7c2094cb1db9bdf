package main

import (
	"context"
	"strings"
	"sync/atomic"

	"github.com/spf13/cobra"
	"golang.org/x/sync/semaphore"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/tables"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

type runFlags struct {
	input              inputFlags
	model              modelFlags
	engine             engineFlags
	transfer, logStats string
	vision             visionFlags
}

func runCommand(a *app) *cobra.Command {
	var f runFlags
	cmd := &cobra.Command{
		Use:   "run [PROMPT]",
		Short: "Answer a prompt or a file of jobs, or chat, without a server",
		Long: `Load a model and answer a prompt, without a server. The answer streams to stdout, and its speed and ledger go
to stderr. With no prompt it reads one from stdin, or starts a chat if stdin is a terminal.`,
		Example: `  sluice run "Why is the sky blue?"
  sluice run --temperature 0 --json < question.txt
  sluice run -m HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg "What is this?"
  sluice run --jobs jobs.jsonl > results.jsonl
  sluice run --jobs reviews.csv --template 'Classify: {text}' --schema verdict.json --output verdicts.csv`,
		RunE: func(cmd *cobra.Command, args []string) error { return f.run(cmd.Context(), a, args) },
	}
	f.input.register(cmd.Flags())
	f.model.register(cmd.Flags())
	f.model.registerChat(cmd.Flags())
	f.engine.register(cmd.Flags())
	f.vision.register(cmd.Flags())
	transferFlag(cmd.Flags(), &f.transfer)
	logStatsFlag(cmd.Flags(), &f.logStats, "",
		"timing tables: a compact one, the summary, or also those of each request (default: brief, and summary for --jobs)")
	return cmd
}

func (f *runFlags) run(ctx context.Context, a *app, args []string) error {
	input, err := f.input.read(ctx, a, args)
	if err != nil {
		return err
	}
	defer input.close()
	file, err := f.model.open(ctx, a)
	if err != nil {
		return err
	}

	local := node.Local{
		Flags:        f.model.private(),
		Pictures:     f.vision.options,
		Engine:       f.engine.config(a, &f.model),
		Orchestrator: orchestrator.Config{QueueLimit: 1 + max(f.input.batch.concurrency, engine.MaxBatch)},
		Worker:       stages.Config{Transfer: f.transfer, VectorLengths: vectorLengths(node.NamedFile{Name: file.ModelName(), File: file})},
		Log:          a.log,
	}
	inputBytes := int64(len(input.job.Prompt.Text))
	if input.job.Needs() == client.See {
		local.Vision = strings.Replace(f.vision.mode, node.VisionAuto, node.VisionOn, 1)
		inputBytes += f.input.job.imageBytes()
	}
	var lastRecord atomic.Pointer[metrics.Request]
	if input.batch != nil {
		local.Vision = f.vision.mode
		local.Engine.IsUnattended, inputBytes = true, input.batch.HeapBytes()
	} else {
		local.Orchestrator.OnFinish = func(record metrics.Request) { lastRecord.Store(&record) }
	}
	n, err := startLocal(ctx, file, inputBytes, local)
	if err != nil {
		return err
	}
	defer n.Close()

	mode := input.statsMode(f.logStats)
	stats := a.statsLogger(mode)
	input.printed = func(result client.Result) { input.logJob(stats, mode, result, lastRecord.Load) }
	run := n.Orchestrator.Run
	if input.batch != nil && f.input.batch.concurrency == 0 && n.Model != nil {
		info := n.Model.Engine.Info()
		input.batch.Concurrency = info.MaxBackground
		run = fewerIfTimed(run, info.MaxBackground, info.MaxBatch)
	}
	err = input.answer(ctx, run)
	if mode != tables.Brief || input.batch != nil {
		stats.Summary(n.Orchestrator.Metrics().Summary())
	}
	return input.finish(err)
}

// fewerIfTimed runs a job with a timeout among few others, and not among many, whose turns would use up its time.
func fewerIfTimed(run console.RunFunc, many, few int) console.RunFunc {
	room := semaphore.NewWeighted(int64(many * few))
	return func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		share := int64(few)
		if job.TimeoutSeconds != nil {
			share = int64(many)
		}
		if room.Acquire(ctx, share) == nil { // or else run reports that ctx has ended
			defer room.Release(share)
		}
		return run(ctx, job, onDelta)
	}
}
