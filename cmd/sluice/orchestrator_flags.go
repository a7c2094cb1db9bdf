package main

import (
	"cmp"
	"context"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator"
)

// orchestratorFlags describe the orchestrator of serve and orchestrator, and its embedded NATS.
type orchestratorFlags struct {
	config        orchestrator.Config
	queue         orchestrator.QueueConfig
	embedded      broker.Config
	pipelinePath  string
	logStats      *choice
	statsInterval time.Duration
}

func (f *orchestratorFlags) register(flags *pflag.FlagSet) {
	c := &f.config
	*c = orchestrator.DefaultConfig()
	flags.StringVar(&f.embedded.Listen, "nats-listen", localNATS, "`address` for embedded NATS; one that is not loopback needs --nats-token")
	flags.StringVar(&f.embedded.DataDir, "data-dir", defaultDataDir(), "`folder` for embedded NATS's queue and results")
	flags.StringVar(&f.pipelinePath, "pipeline", "", "`file` that lists the stages in order (default: prefill, decode, postprocess)")
	flags.Var(nonZero{count{&c.QueueLimit, 1 << 20}}, "queue-limit", "most jobs that wait for a worker; more get overloaded")
	flags.Var(nonZero{count{&c.MaxAttempts, 100}}, "max-attempts", "most workers that may die under one job")
	flags.Var(nonZero{duration(&c.NoWorkerTimeout, c.NoWorkerTimeout)}, "no-worker-timeout", "how long a job waits while a stage has no worker")
	flags.Var(nonZero{duration(&c.StallTimeout, c.StallTimeout)}, "stall-timeout", "how long a job may go without progress")
	flags.Var(nonZero{duration(&c.ResultTTL, c.ResultTTL)}, "result-ttl", "how long a queued job's result is kept")
	flags.Var(byteSize{&f.queue.QueueBytes}, "queue-storage", "most bytes of jobs in the durable queue (default 1GiB)")
	flags.Var(byteSize{&f.queue.ResultBytes}, "result-storage", "most bytes of queued jobs' results (default 1GiB)")
	flags.Var(count{&f.queue.Replicas, 5}, "queue-replicas", "copies of the durable queue (default: 3 on a NATS cluster, else 1)")
	f.logStats = logStatsFlag(flags)
	flags.Var(duration(&f.statsInterval, time.Minute), "stats-interval", "how often the summary is logged while there is work; 0 is never")
}

func (f *orchestratorFlags) readPipeline() (err error) {
	if f.pipelinePath == "" {
		f.config.Stages = node.ModelPipeline()
	} else if f.config.Stages, err = orchestrator.ReadPipeline(f.pipelinePath); err != nil {
		return wrongCall("%w", err)
	}
	return nil
}

// start runs the orchestrator on the node. The caller calls logLastStats when the last job has ended.
func (f *orchestratorFlags) start(ctx context.Context, a *app, n *node.Node) (logLastStats func(), err error) {
	stats := a.statsLogger(f.logStats.value)
	f.config.Queue, f.config.OnFinish = &f.queue, stats.Request
	if err := n.Orchestrate(f.config); err != nil {
		return nil, err
	}
	summary := func() metrics.Summary { return n.Orchestrator.Metrics().Summary() }
	go stats.Watch(ctx, f.statsInterval, summary)
	return func() { stats.Summary(summary()) }, nil
}

func defaultDataDir() string {
	home, err := os.UserHomeDir()
	if err != nil {
		home = os.TempDir() // a service may have no home
	}
	switch runtime.GOOS {
	case "windows":
		return filepath.Join(cmp.Or(os.Getenv("LocalAppData"), home), "sluice", "state")
	case "darwin":
		return filepath.Join(home, "Library", "Application Support", "sluice")
	}
	return filepath.Join(cmp.Or(os.Getenv("XDG_STATE_HOME"), filepath.Join(home, ".local", "state")), "sluice")
}
