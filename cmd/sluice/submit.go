package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/internal/wire"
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
			ctx, stop := outlivingItsReader(cmd.Context())
			defer stop()
			defer func() {
				if cause := context.Cause(ctx); err != nil && errors.Is(cause, syscall.EPIPE) {
					err = cause
				}
			}()
			if queued {
				return input.answerByQueue(ctx, a, conn, string(nats.prefix))
			}
			run := remoteRun(client.New(conn, string(nats.prefix)))
			if inputs.jobsPath != "" {
				run = patiently(run)
			}
			return input.answer(ctx, run)
		},
	}
	inputs.register(cmd.Flags())
	nats.register(cmd.Flags())
	cmd.Flags().BoolVar(&queued, "queue", false, "use the durable queue, so that the command can be stopped and run again")
	return cmd
}

// outlivingItsReader lets the process cancel its jobs when its output is closed, as by "| head", or its terminal is.
// Either would end it at once. Now the context ends, in the first case with the error that a write would give.
func outlivingItsReader(ctx context.Context) (context.Context, context.CancelFunc) {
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
	return func(ctx context.Context, job wire.Job, onDelta func(wire.Delta) error) (result wire.Result) {
		var err error
		if onDelta == nil {
			result, err = c.Submit(ctx, job)
		} else {
			result, err = c.Stream(ctx, job, onDelta)
		}
		if err != nil && result.Error == nil {
			return wire.Failure(job.ID, err)
		}
		return result
	}
}

// patiently sends a job again for as long as the pipeline's queue is full.
func patiently(run console.RunFunc) console.RunFunc {
	return func(ctx context.Context, job wire.Job, onDelta func(wire.Delta) error) wire.Result {
		for pause := 10 * time.Millisecond; ; pause = min(2*pause, time.Second) {
			result := run(ctx, job, onDelta)
			if !errors.Is(result.Err(), wire.ErrOverloaded) || !result.Error.Retryable {
				return result
			}
			select {
			case <-time.After(pause):
			case <-ctx.Done():
				return result
			}
		}
	}
}
