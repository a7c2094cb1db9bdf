package main

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/bench"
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
	transfer *choice
	backends backendList

	url, apiKey, servedModel string
	prompts                  string
	encoding                 charset.Encoding
}

func benchCommand(a *app) *cobra.Command {
	f := benchFlags{config: bench.Config{PromptTokens: 512, Tokens: 128, Repeats: 3}}
	cmd := &cobra.Command{
		Use:   "bench",
		Short: "Measure prefill and decode as a client sees them",
		Long:  "Measure a pipeline that is started in this process, with --nats one that is running, or with --url any server with OpenAI's API.",
		Example: `  sluice bench --concurrency 1,2,4,8
  sluice bench --moe-backend offload,cpu,hybrid
  sluice bench --nats nats://127.0.0.1:4222 --prompt-tokens 4096 --json
  sluice bench --url http://127.0.0.1:8000 --prompts chats.jsonl`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.check(); err != nil {
				return err
			}
			if err := f.readPrompts(cmd.Context()); err != nil {
				return err
			}
			if f.url != "" {
				return f.measureServer(cmd.Context(), a, cmd.Flags().Changed("model"))
			}
			if f.nats.remote.URL != "" {
				return f.measureRemote(cmd.Context(), a, cmd.Flags().Changed("model"))
			}
			if len(f.backends.names) > 0 {
				return f.measureBackends(cmd.Context(), a)
			}
			return f.measureLocal(cmd.Context(), a)
		},
	}
	flags := cmd.Flags()
	flags.VarP(count{&f.config.PromptTokens, 1 << 17}, "prompt-tokens", "p", "tokens in each stream's prompt")
	flags.VarP(count{&f.config.Tokens, 1 << 20}, "max-tokens", "n", "tokens that each stream generates")
	flags.IntSliceVarP(&f.config.Concurrency, "concurrency", "c", []int{1}, "streams at once; each number gives a row")
	flags.VarP(count{&f.config.Repeats, 1000}, "repeats", "r", "rounds for each row, whose median is reported")
	flags.Var(count{&f.config.Seed, 1 << 30}, "seed", "chooses the prompts and the samples")
	flags.BoolVar(&f.config.Warmup, "warmup", true, "run a short job first, and do not count it")
	flags.BoolVar(&f.json, "json", false, "print one JSON line for each row")
	flags.StringVar(&f.nats.remote.URL, "nats", "", "`URL` of a running pipeline's NATS server")
	flags.StringVar(&f.url, "url", "", "`URL` of a server with OpenAI's API")
	flags.StringVar(&f.apiKey, "api-key", "", "bearer `token` for --url")
	flags.StringVar(&f.servedModel, "served-model", "", "the model's `name` at --url (default: the first that it lists)")
	flags.StringVar(&f.prompts, "prompts", "", "JSON Lines `file` of jobs to use in turn, instead of made-up prompts")
	flags.BoolVar(&f.config.Greedy, "greedy", false, "take the likeliest token, instead of sampling as the checkpoint says")
	encodingFlag(flags, &f.encoding)
	f.nats.registerAccess(flags)
	f.registerPipeline(flags)
	f.backends.replace(flags)
	return cmd
}

// registerPipeline adds the flags of a pipeline that bench starts.
func (f *benchFlags) registerPipeline(flags *pflag.FlagSet) {
	f.model.register(flags)
	f.engine.register(flags)
	f.transfer = transferFlag(flags)
}

func (f *benchFlags) check() error {
	c := f.config
	if min(c.PromptTokens, c.Tokens, c.Repeats) < 1 {
		return wrongCall("--prompt-tokens, --max-tokens and --repeats must be at least 1")
	}
	if len(c.Concurrency) == 0 || slices.Min(c.Concurrency) < 1 || slices.Max(c.Concurrency) > maxBenchStreams {
		return wrongCall("--concurrency takes numbers from 1 to %d, with commas", maxBenchStreams)
	}
	if len(f.backends.names) > 1 && (f.url != "" || f.nats.remote.URL != "") {
		return wrongCall("comparing back ends starts a server for each, so it does not go with --nats or --url")
	}
	return nil
}

func (f *benchFlags) measureLocal(ctx context.Context, a *app) error {
	file, err := f.openModel(ctx, a)
	if err != nil {
		return err
	}
	n, err := node.StartLocal(ctx, file, node.Local{
		Engine: f.engine.config(a, &f.model),
		Worker: stages.Config{Transfer: f.transfer.value},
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
	if f.engine.gpu.device.value == deviceCUDA {
		f.config.Stats = func(context.Context) (metrics.Summary, error) { return n.Orchestrator.Metrics().Summary(), nil }
	}
	return f.measure(ctx, a)
}

// measureRemote reads a tokenizer only if a model is named, since the default is not always the server's.
func (f *benchFlags) measureRemote(ctx context.Context, a *app, modelNamed bool) error {
	conn, err := f.nats.connect(a, "bench")
	if err != nil {
		return err
	}
	defer conn.Close()
	if modelNamed {
		if err := f.readTokenizer(ctx, a); err != nil {
			return err
		}
	}
	pipeline := client.New(conn, string(f.nats.prefix))
	f.config.Run, f.config.Stats = remoteRun(pipeline), pipeline.Stats
	f.config.Warming = f.config.Stats.Warming
	return f.measure(ctx, a)
}

// openModel also takes the model's tokenizer for the prompts.
func (f *benchFlags) openModel(ctx context.Context, a *app) (*gguf.File, error) {
	file, words, err := f.model.openWithTokenizer(ctx, a)
	if err == nil {
		f.config.Encode = words.EncodeRaw
	}
	return file, err
}

// readTokenizer is openModel for a pipeline that runs elsewhere, and downloads no weights.
func (f *benchFlags) readTokenizer(ctx context.Context, a *app) error {
	words, err := f.model.tokenizer(ctx, a)
	if err == nil {
		f.config.Encode = words.EncodeRaw
	}
	return err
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
