package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/cmd/sluice/internal/jobsfile"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

const maxBenchStreams = 1024

type benchFlags struct {
	config   bench.Config
	json     bool
	model    modelFlags
	engine   engineFlags
	nats     natsFlags
	transfer string
	backends []string // to compare
	flags    *pflag.FlagSet

	url, apiKey, servedModel string
	prompts                  string
	encoding                 charset.Encoding
}

func benchCommand(a *app) *cobra.Command {
	f := benchFlags{config: bench.Config{PromptTokens: 512, Tokens: 128, Repeats: 3}}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure the speed of prompt processing (prefill) and generation (decode)",
		Long: `Measure speed and latency as a client sees them. It loads the model in this process, unless --nats names a running
Sluice, or --url any server with OpenAI's API.`,
		Example: `  sluice bench --concurrency 1,2,4,8
  sluice bench --moe-backend offload,cpu,hybrid
  sluice bench --nats nats://127.0.0.1:4222 --prompt-tokens 4096 --json
  sluice bench --url http://127.0.0.1:8000 --prompts chats.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return f.run(cmd.Context(), a) },
	}
	flags := cmd.Flags()
	defer commandGroup.open(flags)()
	flags.VarP(count(&f.config.PromptTokens, 1<<17), "prompt-tokens", "p", "tokens in each prompt")
	flags.VarP(count(&f.config.Tokens, 1<<20), "max-tokens", "n", "tokens to generate for each prompt")
	flags.IntSliceVarP(&f.config.Concurrency, "concurrency", "c", []int{1}, "parallel requests; each number gives a row")
	flags.VarP(count(&f.config.Repeats, 1000), "repeats", "r", "runs of each row; the median is reported")
	flags.Var(count(&f.config.Seed, 1<<30), "seed", "seed for the prompts and for sampling")
	flags.BoolVar(&f.config.Warmup, "warmup", true, "run one short job before measuring")
	flags.BoolVar(&f.json, "json", false, "print one JSON line for each row")
	flags.StringVar(&f.nats.remote.URL, "nats", "", "`URL` of a running pipeline's NATS server")
	flags.StringVar(&f.url, "url", "", "`URL` of a server with OpenAI's API")
	flags.StringVar(&f.apiKey, "api-key", "", "bearer `token` for --url")
	flags.StringVar(&f.servedModel, "served-model", "", "model `name` to ask --url for (default: the first that it lists)")
	flags.Var(filePath(&f.prompts, ""), "prompts", "file of jobs to use in turn, instead of generated prompts")
	flags.BoolVar(&f.config.Greedy, "greedy", false, "take the likeliest token, instead of the model's default sampling")
	encodingFlag(flags, &f.encoding)
	f.nats.registerAccess(flags)
	f.registerPipeline(flags)
	f.registerBackends(flags)
	return cmd
}

// registerPipeline adds the flags of a pipeline that bench starts.
func (f *benchFlags) registerPipeline(flags *pflag.FlagSet) {
	f.model.register(flags)
	f.engine.register(flags)
	transferFlag(flags, &f.transfer)
}

func (f *benchFlags) check() error {
	c := f.config
	if min(c.PromptTokens, c.Tokens, c.Repeats) < 1 {
		return wrongCall("--prompt-tokens, --max-tokens and --repeats must be at least 1")
	}
	if len(c.Concurrency) == 0 || slices.Min(c.Concurrency) < 1 || slices.Max(c.Concurrency) > maxBenchStreams {
		return wrongCall("--concurrency takes numbers from 1 to %d, with commas", maxBenchStreams)
	}
	if len(f.backends) > 1 && (f.url != "" || f.nats.remote.URL != "") {
		return wrongCall("comparing back ends starts a server for each, so it does not go with --nats or --url")
	}
	return nil
}

func (f *benchFlags) run(ctx context.Context, a *app) error {
	if err := f.check(); err != nil {
		return err
	}
	if err := f.readPrompts(ctx, a); err != nil {
		return err
	}
	isRemote := f.url != "" || f.nats.remote.URL != ""
	if !isRemote || f.flags.Changed("model") { // the default model's tokenizer need not be a server's
		f.model.headerOnly = isRemote
		file, tok, err := f.model.openWithTokenizer(ctx, a)
		if err != nil {
			return err
		}
		f.config.Encode = tok.EncodeRaw
		if !isRemote && f.backends == nil {
			return f.measureLocal(ctx, a, file)
		}
		defer file.Close()
	}
	switch {
	case f.url != "":
		return f.measureHTTP(ctx, a)
	case isRemote:
		return f.measureNATS(ctx, a)
	}
	return f.measureBackends(ctx, a)
}

func (f *benchFlags) readPrompts(ctx context.Context, a *app) error {
	if f.prompts == "" {
		return nil
	}
	const maxBytes = 256 << 20 // since they stay in memory
	source := jobsFileFlags{path: f.prompts, encoding: f.encoding, lines: true}
	file, err := source.open(ctx, a, jobsfile.Options{})
	if err != nil {
		return err
	}
	defer file.Close()
	sizeBytes := 0
	for entry, err := range file.Entries() {
		if err := cmp.Or(err, entry.Err); err != nil {
			return fmt.Errorf("%s: %w", f.prompts, err)
		}
		if sizeBytes += entry.SizeBytes; sizeBytes > maxBytes {
			return fmt.Errorf("%s has more than %d MiB of prompts", f.prompts, maxBytes>>20)
		}
		f.config.Prompts = append(f.config.Prompts, entry.Job)
	}
	return nil
}

func (f *benchFlags) measureLocal(ctx context.Context, a *app, file *gguf.File) error {
	n, err := node.StartLocal(ctx, file, node.Local{
		Engine: f.engine.config(a, &f.model),
		Worker: stages.Config{Transfer: f.transfer},
		Log:    a.log,
	})
	if err != nil {
		return err
	}
	defer n.Close()
	n.Model.TuneRuntime()
	f.config.Run, f.config.PeakMemory = n.Orchestrator.Run, memory.PeakResident
	if cache := n.Model.Engine.Experts(); cache != nil {
		f.config.Warming = func(context.Context) bool { return cache.Snapshot().Warming }
	}
	if f.engine.gpu.device == deviceCUDA {
		f.config.Stats = func(context.Context) (metrics.Summary, error) { return n.Orchestrator.Metrics().Summary(), nil }
	}
	return f.measure(ctx, a)
}

func (f *benchFlags) measureNATS(ctx context.Context, a *app) error {
	conn, err := f.nats.connect(a, "bench")
	if err != nil {
		return err
	}
	defer conn.Close()
	pipeline := client.New(conn, f.nats.prefix)
	f.config.Run, f.config.Stats = remoteRun(pipeline), pipeline.Stats
	f.config.Warming = f.config.Stats.Warming
	return f.measure(ctx, a)
}

func (f *benchFlags) measureHTTP(ctx context.Context, a *app) error {
	server, err := bench.NewServer(ctx, f.url, f.apiKey, f.servedModel)
	if err != nil {
		return err
	}
	f.config.Run, f.config.ReportsCached = server.Run, server.ReportsCached
	f.config.Warming = bench.StatsFunc(server.Stats).Warming
	return f.measure(ctx, a)
}

func (f *benchFlags) measure(ctx context.Context, a *app) error {
	f.config.Log = a.log
	return f.print(a, func(emit func(bench.Row) error) error { return bench.Measure(ctx, f.config, emit) })
}

// print writes the rows that measure emits.
func (f *benchFlags) print(a *app, measure func(emit func(bench.Row) error) error) error {
	if f.json {
		return measure(func(row bench.Row) error { return json.NewEncoder(os.Stdout).Encode(row) })
	}
	var rows []bench.Row
	err := measure(func(row bench.Row) error {
		a.log.Info("measured", "streams", row.Concurrency)
		rows = append(rows, row)
		return nil
	})
	if len(rows) == 0 {
		return err
	}
	return errors.Join(err, bench.WriteTable(os.Stdout, rows)) // an interrupted sweep keeps its rows
}
