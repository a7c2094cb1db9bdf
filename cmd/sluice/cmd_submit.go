package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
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
