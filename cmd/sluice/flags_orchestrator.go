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
	"github.com/sluice/sluice/metrics/tables"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/requestlog"
)

// orchestratorFlags describe the orchestrator of serve and orchestrator, and its embedded NATS.
type orchestratorFlags struct {
	config        orchestrator.Config
	queue         orchestrator.QueueConfig
	embedded      broker.Config
	pipelinePath  string
	logRequests   string
	logStats      string
	statsInterval time.Duration
}

func (f *orchestratorFlags) register(flags *pflag.FlagSet) {
	defer jobGroup.open(flags)()
	c := &f.config
	*c = orchestrator.DefaultConfig()
	flags.Var(count(&c.QueueLimit, 1<<20).nonZero(), "queue-limit", "max waiting jobs; more are refused as overloaded")
	flags.Var(count(&c.MaxAttempts, 100).nonZero(), "max-attempts", "max tries of a job whose workers die or stall")
	flags.Var(duration(&c.NoWorkerTimeout, c.NoWorkerTimeout).nonZero(), "no-worker-timeout",
		"fail a job that has waited this long for a stage that has no worker")
	flags.Var(duration(&c.StallTimeout, c.StallTimeout).nonZero(), "stall-timeout",
		"retry a job that makes no progress for this long")
	f.registerStorage(flags)
	f.registerStages(flags)
	f.registerLog(flags)
}

func (f *orchestratorFlags) registerStorage(flags *pflag.FlagSet) {
	defer queueGroup.open(flags)()
	flags.Var(folderPath(&f.embedded.DataDir, defaultDataDir()), "data-dir", "folder for the durable queue, results and history")
	flags.Var(duration(&f.config.ResultTTL, f.config.ResultTTL).nonZero(), "result-ttl", "how long a queued job's result is kept")
	flags.Var(byteSize(&f.queue.QueueBytes), "queue-storage", "disk limit for jobs in the durable queue (default 1GiB)")
	flags.Var(byteSize(&f.queue.ResultBytes), "result-storage",
		"disk limit for queued jobs' results (default: 16GiB, or 1GiB on an outside NATS server)")
	flags.Var(count(&f.queue.Replicas, 5), "queue-replicas", "copies of the durable queue (default: 3 on a NATS cluster, else 1)")
}

func (f *orchestratorFlags) registerStages(flags *pflag.FlagSet) {
	defer workerGroup.open(flags)()
	flags.Var(filePath(&f.pipelinePath, "", "yaml", "yml"), "pipeline", "YAML file of stages (default: prefill, decode, postprocess)")
	expectedFlags(flags, &f.config)
	flags.StringArrayVar(&f.config.RetiredModels, "retire-model", nil,
		"`name` of an embedding or reranking model that is gone for good, so that another takes its place")
}

func (f *orchestratorFlags) registerLog(flags *pflag.FlagSet) {
	defer generalGroup.open(flags)()
	flags.Var(choice(&f.logRequests, string(requestlog.All), string(requestlog.Direct), string(requestlog.Failed), string(requestlog.Off)),
		"log-requests", "requests that get a line in the log; direct leaves out queued jobs that succeed")
	logStatsFlag(flags, &f.logStats, tables.Summary,
		"timing tables to log: a compact one, the summary of all jobs, or also those of each request")
	flags.Var(duration(&f.statsInterval, time.Minute), "stats-interval", "how often a busy server logs its summary; 0 is never")
}

func (f *orchestratorFlags) readPipeline() (err error) {
	f.config.Stages = node.ModelPipeline()
	if f.pipelinePath != "" {
		f.config.Stages, err = orchestrator.ReadPipeline(f.pipelinePath)
	}
	return err
}

// start runs the orchestrator on the node. The caller calls logLastStats when the last job has ended.
func (f *orchestratorFlags) start(ctx context.Context, a *app, n *node.Node) (logLastStats func(), err error) {
	stats := a.statsLogger(tables.Mode(f.logStats))
	f.config.Queue, f.config.OnFinish = &f.queue, stats.Request
	f.config.RequestLog = requestlog.New(a.log, requestlog.Mode(f.logRequests))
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
