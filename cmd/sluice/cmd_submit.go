package main

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/internal/wire"
)

// largeJobGCPercent keeps the dead copies of large jobs from doubling the heap. They have no pointers, so collecting is cheap.
const largeJobGCPercent = 10

func submitCommand(a *app) *cobra.Command {
	var (
		inputs inputFlags
		nats   natsFlags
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
			return input.finish(input.answer(ctx, remoteRun(pipeline)))
		},
	}
	defer commandGroup.open(cmd.Flags())()
	inputs.register(cmd.Flags())
	// Not --model, which a config file or SLUICE_MODEL may set to a path for the server.
	cmd.Flags().StringVar(&inputs.job.defaults.Model, "model-name", "", "`name` of the pipeline's model to ask (default: its first)")
	nats.register(cmd.Flags())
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
