package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"sync/atomic"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/console"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
)

// sampleTokens of an answer show its routing, and keep a job with no limit from filling the context.
const sampleTokens = 128

// routingFlags say which jobs to run for the sake of their routing.
type routingFlags struct {
	input  inputFlags
	model  modelFlags
	engine engineFlags
}

func (f *routingFlags) register(flags *pflag.FlagSet) {
	flags.Var(filePath(&f.input.jobsPath, ""), "jobs", "file of jobs, or of one prompt to a line (- is stdin)")
	encodingFlag(flags, &f.input.encoding)
	f.input.job.register(flags)
	flags.Lookup("max-tokens").Usage = fmt.Sprintf("max tokens to generate (default %d)", sampleTokens)
	f.model.register(flags)
	f.engine.register(flags)
}

// takeJobsPath accepts the file as an argument too, and reports whether there is one.
func (f *routingFlags) takeJobsPath(args []string) (bool, error) {
	if len(args) > 0 && f.input.jobsPath != "" {
		return false, wrongCall("name the jobs file once: as the argument, or with --jobs")
	}
	if len(args) > 0 {
		f.input.jobsPath = args[0]
	}
	return f.input.jobsPath != "", nil
}

// readJobs refuses a file with any bad job, before the slow work.
func (f *routingFlags) readJobs(ctx context.Context) ([]jobsfile.Entry, error) {
	in, err := f.input.read(ctx, nil)
	if err != nil {
		return nil, err
	}
	for i, entry := range in.entries {
		if entry.Err != nil {
			return nil, fmt.Errorf("jobs file %s: %w", f.input.jobsPath, entry.Err)
		}
		if entry.Job.MaxTokens == nil {
			in.entries[i].Job.MaxTokens = new(sampleTokens)
		}
	}
	return in.entries, nil
}

// record runs the jobs on the model in file, which it closes, and writes their routing to out.
func (f *routingFlags) record(
	ctx context.Context, a *app, file *gguf.File, jobs []jobsfile.Entry, concurrency int, out io.Writer,
) error {
	config := f.engine.config(a, &f.model)
	config.Prefix = engine.PrefixOptions{IsOff: true} // a cached token has no routing
	n, err := startLocal(ctx, file, jobsfile.HeapBytes(jobs), node.Local{Engine: config, Log: a.log})
	if err != nil {
		return err
	}
	defer n.Close()
	stop, err := n.Model.Engine.Experts().Record(out)
	if err != nil {
		return err
	}
	task := progress.To(os.Stderr, a.log).Count("running jobs", int64(len(jobs)))
	defer task.End()
	var done atomic.Int64
	c := console.Console{Out: io.Discard, Notes: io.Discard}
	c.Run = func(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result {
		defer func() { task.Set(done.Add(1)) }()
		return n.Orchestrator.Run(ctx, job, onDelta)
	}
	return errors.Join(c.Jobs(ctx, jobs, concurrency), stop())
}
