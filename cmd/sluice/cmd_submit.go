package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

func submitCommand(a *app) *cobra.Command {
	var (
		inputs inputFlags
		nats   natsFlags
		queued bool
	)
	cmd := &cobra.Command{
		Use:   "submit [PROMPT]",
		Short: "Send a prompt or a file of jobs to a running pipeline",
		Long:  "Send a prompt or a file of jobs to a running pipeline. Input and output are those of 'sluice run'.",
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if queued && inputs.jobsPath == "" {
				return wrongCall("--queue needs --jobs FILE")
			}
			input, err := inputs.read(cmd.Context(), args)
			if err != nil {
				return err
			}
			conn, err := nats.connect(a, "submit")
			if err != nil {
				return err
			}
			defer conn.Close()
			ctx, stop := cancelOnClosedOutput(cmd.Context())
			defer stop()
			defer func() {
				if cause := context.Cause(ctx); err != nil && errors.Is(cause, syscall.EPIPE) {
					err = cause
				}
			}()
			pipeline := client.New(conn, nats.prefix)
			if queued {
				return input.answerByQueue(ctx, a, pipeline)
			}
			run := remoteRun(pipeline)
			if inputs.jobsPath != "" {
				run = retryOverloaded(run)
			}
			return input.answer(ctx, run)
		},
	}
	inputs.register(cmd.Flags())
	nats.register(cmd.Flags())
	cmd.Flags().BoolVar(&queued, "queue", false, "use the durable queue, so that the command can be stopped and run again")
	return cmd
}

// cancelOnClosedOutput returns a context that ends when stdout is closed, as by "| head", or the terminal is. Either
// would otherwise kill the process before it can cancel its jobs. A closed stdout gives the cause EPIPE.
func cancelOnClosedOutput(ctx context.Context) (context.Context, context.CancelFunc) {
	signal.Ignore(syscall.SIGPIPE)
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if waitForClosedOutput() {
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

// retryOverloaded sends a job again for as long as the pipeline has no room for it.
func retryOverloaded(run console.RunFunc) console.RunFunc {
	return func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) (result client.Result) {
		_ = wait.Retry(ctx, func() bool { // if ctx ends, the last refusal is the result
			result = run(ctx, job, onDelta)
			return !errors.Is(result.Err(), client.ErrOverloaded) || !result.Error.Retryable
		})
		return result
	}
}

var errSubmitStopped = client.ErrShutdown.Withf(
	"submit was stopped; what was sent stays queued, and the same command sends the rest and collects all")

// answerByQueue puts a file's jobs on the durable queue, and prints their results in order.
func (in *input) answerByQueue(ctx context.Context, a *app, pipeline *client.Client) error {
	var jobs []*client.Job
	for i := range in.entries {
		if in.entries[i].Err == nil {
			jobs = append(jobs, &in.entries[i].Job)
		}
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	submission := pipeline.QueueAll(ctx, jobs, a.log)

	var reporter progress.Reporter
	if !isTerminal(os.Stdout) { // results on the terminal are their own progress
		reporter = progress.To(os.Stderr, a.log)
	}
	task := reporter.Count("results", int64(len(jobs)))
	defer task.End()
	task.Set(0)
	var collected atomic.Int64
	return in.answer(ctx, func(ctx context.Context, job client.Job, _ func(client.Delta) error) client.Result {
		result, _ := submission.Wait(ctx, job.ID) // the result has the error too
		if ctx.Err() != nil {
			return protocol.Failure(job.ID, errSubmitStopped)
		}
		task.Set(collected.Add(1))
		return result
	})
}
