package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// largeJobGCPercent keeps the dead copies of large jobs from doubling the heap. They have no pointers, so collecting is cheap.
const largeJobGCPercent = 10

func submitCommand(a *app) *cobra.Command {
	var (
		inputs   inputFlags
		nats     natsFlags
		logStats string
	)
	cmd := &cobra.Command{
		Use:   "submit [PROMPT]",
		Short: "Send a prompt or a file of jobs to a running pipeline",
		Long:  "Send a prompt or a file of jobs to a running pipeline. Input and output are those of 'sluice run'.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			input, err := inputs.read(cmd.Context(), a, args)
			if err != nil {
				return err
			}
			defer input.close()
			if input.batch != nil && input.batch.File.LargestBytes > wire.MaxWholeJobBytes {
				debug.SetGCPercent(largeJobGCPercent)
			}
			conn, err := nats.connect(a, "submit")
			if err != nil {
				return err
			}
			defer conn.Close()
			ctx, stop := cancelOnClosedOutput(cmd.Context(), input.output == nil || input.output.IsStdout())
			defer stop()
			defer func() {
				if cause := context.Cause(ctx); err != nil && errors.Is(cause, syscall.EPIPE) {
					err = cause
				}
			}()
			pipeline := client.New(conn, nats.prefix)
			if inputs.batch.queued {
				return input.finish(input.batch.Queue(ctx, pipeline, a.log))
			}
			mode, run := input.statsMode(logStats), remoteRun(pipeline)
			stats := a.statsLogger(mode)
			input.printed = func(result client.Result) {
				if !errors.Is(context.Cause(ctx), syscall.EPIPE) {
					input.logJob(stats, mode, result, func() *metrics.Request { return recordOf(ctx, pipeline, result.ID) })
				}
			}
			if input.batch == nil {
				run = awaitCancelled(pipeline)
			}
			return input.finish(input.answer(ctx, run))
		},
	}
	defer commandGroup.open(cmd.Flags())()
	inputs.register(cmd.Flags())
	// Not --model, which a config file or SLUICE_MODEL may set to a path for the server.
	cmd.Flags().StringVar(&inputs.job.defaults.Model, "model-name", "", "`name` of the pipeline's model to ask (default: its first)")
	nats.register(cmd.Flags())
	logStatsFlag(cmd.Flags(), &logStats, "",
		"timing tables: a compact one for a prompt, or all of each request; the summary is in the server's log (default: brief)")
	cmd.Flags().BoolVar(&inputs.batch.queued, "queue", false, "use the durable queue, so that the command can be stopped and run again")
	return cmd
}

// cancelOnClosedOutput returns a context that ends when stdout is closed, as by "| head", or the terminal is. Either
// would otherwise kill the process before it can cancel its jobs. A closed stdout gives the cause EPIPE.
func cancelOnClosedOutput(ctx context.Context, usesStdout bool) (context.Context, context.CancelFunc) {
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if usesStdout && waitForClosedOutput() {
			cancel(&fs.PathError{Op: "write", Path: os.Stdout.Name(), Err: syscall.EPIPE})
		}
	}()
	if signal.Ignored(syscall.SIGHUP) { // by nohup
		return context.WithCancel(ctx)
	}
	return signal.NotifyContext(ctx, syscall.SIGHUP)
}

func remoteRun(c *client.Client) console.RunFunc {
	return func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		result, _ := c.Stream(ctx, job, onDelta) // the result has the error too
		return result
	}
}

// statsGrace is how long submit waits for what only the stats need: an interrupted job's result, and the job's record.
const statsGrace = 2 * time.Second

// recordOf asks the history, even after Ctrl-C.
func recordOf(ctx context.Context, c *client.Client, id string) *metrics.Request {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), statsGrace)
	defer cancel()
	found, _ := c.Explain(ctx, "", id) // the result has most of it too
	if len(found.Jobs) == 0 {
		return nil
	}
	return &found.Jobs[0].Request
}

// awaitCancelled is remoteRun, but when ctx ends it cancels the job and waits for its result, which has the ledger.
func awaitCancelled(c *client.Client) console.RunFunc {
	return func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		job.ID = wire.NewID()
		waiting, giveUp := context.WithCancel(context.WithoutCancel(ctx))
		defer giveUp()
		defer context.AfterFunc(ctx, func() {
			time.AfterFunc(statsGrace, giveUp)
			if _, err := c.Cancel(waiting, job.ID); err != nil {
				giveUp()
			}
		})()
		return remoteRun(c)(waiting, job, onDelta)
	}
}
