package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/batch"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/cmd/sluice/internal/results"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
)

// sampleTokens of an answer show its routing, and keep a job with no limit from filling the context.
const sampleTokens = 128

// routingFlags say which jobs to run for the sake of their routing.
type routingFlags struct {
	file   jobsFileFlags
	job    jobFlags
	model  modelFlags
	engine engineFlags
}

func (f *routingFlags) register(flags *pflag.FlagSet) {
	f.file.register(flags)
	f.job.register(flags)
	flags.Lookup("max-tokens").Usage = fmt.Sprintf("max tokens to generate (default %d)", sampleTokens)
	f.model.register(flags)
	f.engine.register(flags)
}

// takeJobsPath accepts the file as an argument too, and reports whether there is one.
func (f *routingFlags) takeJobsPath(args []string) (bool, error) {
	if len(args) > 0 && f.file.path != "" {
		return false, wrongCall("name the jobs file once: as the argument, or with --jobs")
	}
	if len(args) > 0 {
		f.file.path = args[0]
	}
	return f.file.path != "", nil
}

// openJobs refuses a file with any bad job, before the slow work.
func (f *routingFlags) openJobs(ctx context.Context, a *app) (*jobsfile.File, error) {
	if err := f.job.prepare(a); err != nil {
		return nil, err
	}
	jobs, err := f.file.open(ctx, a, jobsfile.Options{Fill: func(job client.Job) client.Job {
		job = f.job.fill(job)
		job.MaxTokens = cmp.Or(job.MaxTokens, new(sampleTokens))
		return job
	}})
	if err != nil || jobs.Invalid == 0 {
		return jobs, err
	}
	defer jobs.Close()
	for entry, readErr := range jobs.Entries() {
		if err = cmp.Or(readErr, entry.Err); err != nil {
			break
		}
	}
	return nil, fmt.Errorf("jobs file %s: %w", jobs.Name, err)
}

// record runs the jobs on the model in file, which it closes, and writes their routing to out.
func (f *routingFlags) record(
	ctx context.Context, a *app, file *gguf.File, jobs *jobsfile.File, concurrency int, out io.Writer,
) error {
	b := batch.Batch{File: jobs, Concurrency: concurrency, Out: io.Discard, Progress: progress.To(os.Stderr, a.log)}
	b.Format, _ = results.New(jobs, results.Options{}) // JSON Lines hold any results
	config := f.engine.config(a, &f.model)
	config.Prefix = engine.PrefixOptions{IsOff: true} // a cached token has no routing
	n, err := startLocal(ctx, file, b.HeapBytes(), node.Local{Engine: config, Log: a.log})
	if err != nil {
		return err
	}
	defer n.Close()
	stop, err := n.Model.Engine.Experts().Record(out)
	if err != nil {
		return err
	}
	err = b.Run(ctx, n.Orchestrator.Run, nil)
	return errors.Join(cmp.Or(err, b.Err()), stop())
}
