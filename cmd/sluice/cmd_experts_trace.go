package main

import (
	"context"
	"errors"
	"io"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/node/tap"
	"github.com/sluice/sluice/internal/wire"
)

type traceFlags struct {
	routing routingFlags
	nats    natsFlags
	output  string
	length  time.Duration
}

func expertsTraceCommand(a *app) *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace [JOBS]",
		Short: "Record which experts each token chooses",
		Long: `Record which experts each token chooses, for 'sluice experts simulate', 'calibrate' and 'pack'. With a file of
jobs, it runs them here, one after another. Without, it listens to the pipeline at --nats until it is interrupted
or --for has passed. A trace holds the tokens of prompts and answers.`,
		Example: `  sluice experts trace --jobs jobs.jsonl --output trace.jsonl
  sluice experts trace --for 5m > trace.jsonl`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			hasJobs, err := f.routing.takeJobsPath(args)
			switch {
			case err != nil:
				return err
			case !hasJobs:
				return f.listen(cmd.Context(), a)
			case f.length != 0:
				return wrongCall("--for is for listening to a pipeline; a file of jobs is run to its end")
			}
			return f.runJobs(cmd.Context(), a)
		},
	}
	defer commandGroup.open(cmd.Flags())()
	f.routing.register(cmd.Flags())
	f.nats.register(cmd.Flags())
	cmd.Flags().VarP(filePath(&f.output, "-"), "output", "o", "file to write; - is stdout")
	cmd.Flags().Var(duration(&f.length, 0), "for", "how long to listen (default: until interrupted)")
	return cmd
}

func (f *traceFlags) runJobs(ctx context.Context, a *app) error {
	jobs, err := f.routing.openJobs(ctx, a)
	if err != nil {
		return err
	}
	defer jobs.Close()
	m, err := openExperts(ctx, a, &f.routing.model, experts.Options{})
	if err != nil {
		return err
	}
	defer m.file.Close()
	return f.write(func(out io.Writer) error { return f.routing.record(ctx, a, m.file, jobs, 1, out) })
}

func (f *traceFlags) listen(ctx context.Context, a *app) error {
	conn, err := f.nats.connect(a, "experts trace")
	if err != nil {
		return err
	}
	defer conn.Close()
	if f.length != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, f.length)
		defer cancel()
	}
	return f.write(func(out io.Writer) error {
		tokens, err := tap.Record(ctx, conn, wire.Prefix(f.nats.prefix), out, func() { a.log.Info("recording") })
		if err == nil {
			a.log.Info("recorded", "tokens", tokens)
		}
		return err
	})
}

// write keeps what was recorded before a failure: a trace is whole after every line.
func (f *traceFlags) write(record func(io.Writer) error) error {
	if f.output == "-" {
		return record(os.Stdout)
	}
	out := &traceFile{path: f.output}
	err := record(out)
	if out.file != nil {
		err = errors.Join(err, out.file.Close())
	}
	return err
}

// traceFile is created by its first write, so that a failed start leaves an earlier trace as it was.
type traceFile struct {
	path string
	file *os.File
}

func (t *traceFile) Write(p []byte) (n int, err error) {
	if t.file == nil {
		t.file, err = trace.Create(t.path)
		if err != nil {
			return 0, err
		}
	}
	return t.file.Write(p)
}
