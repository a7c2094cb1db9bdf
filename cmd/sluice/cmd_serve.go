package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/httpapi"
	"github.com/sluice/sluice/stages/encode"
)

func serveCommand(a *app) *cobra.Command {
	return serverCommand(a, &server{orchestrator: &orchestratorFlags{}, worker: &workerFlags{}}, &cobra.Command{
		Use:   "serve",
		Short: "Run a server with OpenAI's API: the orchestrator, the model and NATS in one process",
		Example: `  sluice serve --model model.gguf
  sluice serve --model chat=model.gguf --model small=HuggingFaceTB/SmolLM2-135M-Instruct
  curl http://127.0.0.1:8000/v1/chat/completions --json '{"messages": [{"role": "user", "content": "Hi"}]}'
  nats req --timeout 10m sluice.jobs 'Why is the sky blue?'`,
	})
}

func orchestratorCommand(a *app) *cobra.Command {
	return serverCommand(a, &server{orchestrator: &orchestratorFlags{}}, &cobra.Command{
		Use:   "orchestrator",
		Short: "Run the server without a model; it routes jobs to 'sluice worker' processes",
	})
}

func workerCommand(a *app) *cobra.Command {
	return serverCommand(a, &server{worker: &workerFlags{}}, &cobra.Command{
		Use:     "worker --stage NAME[,NAME]",
		Short:   "Run stages of the model for an orchestrator, on this or another machine",
		Example: `  sluice worker --stage prefill,decode --nats nats://10.0.0.1:4222 --memory 6G`,
	})
}

// server is a process that runs until it is stopped: an orchestrator, a worker, or both.
type server struct {
	orchestrator *orchestratorFlags // nil for a worker alone
	worker       *workerFlags       // nil for an orchestrator alone

	nats          natsFlags
	http          httpapi.Config
	operatorToken string
	drainTimeout  time.Duration
	failureLinger time.Duration
	stopWithStdin bool
}

func serverCommand(a *app, s *server, cmd *cobra.Command) *cobra.Command {
	cmd.Args = cobra.NoArgs
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		a, flush := a.spooled()
		defer flush()
		if s.http.Address != "" && s.http.Token == "" {
			a.warnOfUnusedAPIKey()
		}
		return s.run(cmd.Context(), a)
	}
	s.register(cmd.Flags())
	return cmd
}

func (s *server) register(flags *pflag.FlagSet) {
	defer commandGroup.open(flags)()
	if s.orchestrator != nil {
		s.orchestrator.register(flags)
	} else {
		flags.StringSliceVar(&s.worker.stages, "stage", nil, "`stages` to run, with commas: "+strings.Join(node.AllStages(), ", "))
	}
	if s.worker != nil {
		s.worker.register(flags)
	}
	s.registerHTTP(flags)
	s.registerNATS(flags)
	if s.worker != nil {
		operatorTokenFlag(flags, &s.operatorToken)
	}
	s.registerStopping(flags)
}

func (s *server) registerHTTP(flags *pflag.FlagSet) {
	defer httpGroup.open(flags)()
	if s.orchestrator != nil {
		flags.StringVar(&s.http.Address, "listen", "127.0.0.1:8000", "`address` for HTTP; non-loopback needs --token")
		flags.StringSliceVar(&s.http.AllowedOrigins, "allow-origin", nil, "`origins` that CORS allows")
	} else {
		// Not --listen, or a config file shared with the orchestrator would send every worker to its port.
		flags.StringVar(&s.http.Address, "health-listen", "", "`address` for /health (default: no port)")
	}
	flags.StringVar(&s.http.Token, "token", "",
		"API `key` that HTTP clients must send; SLUICE_TOKEN keeps it out of the process list")
}

func (s *server) registerNATS(flags *pflag.FlagSet) {
	defer natsGroup.open(flags)()
	if s.orchestrator == nil {
		s.nats.register(flags)
		return
	}
	flags.StringVar(&s.orchestrator.embedded.Listen, "nats-listen", localNATS,
		"`address` of the built-in NATS; non-loopback needs --nats-token")
	flags.StringVar(&s.nats.remote.URL, "nats", "", "`URL` of an external NATS server to use instead of the built-in one")
	s.nats.registerAccess(flags)
}

func (s *server) registerStopping(flags *pflag.FlagSet) {
	defer stopGroup.open(flags)()
	flags.Var(duration(&s.drainTimeout, 30*time.Second), "drain-timeout", "time for running jobs to finish after SIGTERM or Ctrl-C")
	if s.worker != nil {
		flags.DurationVar(&s.failureLinger, "failure-linger", 3*time.Second,
			"how long /health reports a failed model load before the process exits")
	}
	flags.BoolVar(&s.stopWithStdin, "stop-with-stdin", false, "stop when stdin ends, for the servers that bench starts")
	flags.Lookup("stop-with-stdin").Hidden = true
}

// ballastBytes are never touched, so they take no memory, and the collector counts them. It would otherwise run once in every
// hundred jobs of an orchestrator whose heap is small. Go has no setting for a least heap.
const ballastBytes = 32 << 20

// run takes its ports before it loads the model, so that a port in use shows at once and /health answers meanwhile.
func (s *server) run(ctx context.Context, a *app) error {
	config, stages, err := s.plan(a)
	if err == nil && s.worker != nil {
		err = cmp.Or(s.worker.checkLayers(stages), s.worker.checkModels(), s.checkOperatorToken())
	}
	if err != nil {
		return err
	}
	if len(stages) == 0 && os.Getenv("GOGC") == "" {
		debug.SetGCPercent(50) // a long queue's ids are most of this heap, and by default garbage would take as much again
		defer runtime.KeepAlive(make([]byte, ballastBytes))
	}
	n, err := node.Connect(config)
	if err != nil {
		return err
	}
	defer n.Close()
	logLastStats := func() {}
	if s.orchestrator != nil {
		logLastStats, err = s.orchestrator.start(ctx, a, n)
		if err != nil {
			return err
		}
		s.http.RequestLog = s.orchestrator.config.RequestLog
	}

	resizes, err := s.serveResizes(a, n, len(stages) > 0)
	if err != nil {
		return err
	}
	defer resizes.Close()

	state := &serverState{node: n, draining: make(chan struct{})}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	if s.stopWithStdin {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin) // an error is an end too
			stop()
		}()
	}
	httpURL, stopHTTP, err := serveHTTP(a, s.http, state, stop)
	if err != nil {
		return err
	}
	defer stopHTTP() //nolint:errcheck // an earlier error is the one to report
	a.log.Info("listening", "nats", n.URL(), "http", cmp.Or(httpURL, "none"), "prefix", config.Prefix)

	if len(stages) > 0 {
		if err := s.worker.start(ctx, a, n, stages, state.setProgress); err != nil && ctx.Err() == nil {
			if httpURL != "" {
				state.showFailure(ctx, err, s.failureLinger)
			}
			return err
		}
	}
	if ctx.Err() == nil {
		state.loaded.Store(true)
		resizes.SetReady()
		a.log.Info("ready", "stages", cmp.Or(strings.Join(n.Stages(), ","), "none"))
		<-ctx.Done()
	}

	close(state.draining)
	resizes.Drain()
	a.log.Info("draining; a second signal ends the process now", "timeout", s.drainTimeout.String())
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.drainTimeout)
	defer cancel()
	n.Drain(drainCtx)
	logLastStats()
	return stopHTTP()
}

// plan checks the flags, and returns the NATS to use and the built-in stages to run here.
func (s *server) plan(a *app) (config node.Config, stages []string, err error) {
	config = node.Config{Remote: s.nats.remote, Prefix: s.nats.prefix, Log: a.log}
	builtIn := node.ModelStages()
	if s.orchestrator == nil {
		if config.Remote.URL == "" {
			return config, nil, wrongCall("a worker needs --nats")
		}
		stages, err = s.worker.chosenStages(node.AllStages())
		return config, stages, err
	}
	config.Embedded = s.orchestrator.embedded
	config.Embedded.Token = s.nats.remote.Token
	if s.http.Token != "" && slices.Contains(s.nats.remote.Tokens(), s.http.Token) {
		return config, nil, wrongCall("--nats-token, or the token in --nats, is the same as --token, " +
			"so every HTTP caller could read all prompts by NATS: choose another")
	}
	if err := s.orchestrator.readPipeline(); err != nil {
		return config, nil, wrongCall("%w", err)
	}
	for _, stage := range s.orchestrator.config.Stages {
		if slices.Contains(builtIn, stage.Name) {
			stages = append(stages, stage.Name)
		} else {
			a.log.Info("this stage is not built in, so it needs a worker of your own", "stage", stage.Name)
		}
	}
	// In a pipeline without prefill, the user's own workers may take the names of the other built-in stages.
	if (s.worker != nil || slices.Contains(stages, builtIn[0])) && !slices.Equal(stages, builtIn[:len(stages)]) {
		return config, nil, wrongCall("%s has %s: the built-in stages go in the order %s, and only the last ones may be left out",
			s.orchestrator.pipelinePath, strings.Join(stages, ", "), strings.Join(builtIn, ", "))
	}
	if s.worker == nil {
		stages = nil
	}
	if len(stages) > 0 {
		isOwn := func(stage orchestrator.Stage) bool { return stage.Name == encode.Name }
		if !slices.ContainsFunc(s.orchestrator.config.Stages, isOwn) {
			stages = append(stages, encode.Name)
		}
		config.ExpectsModel, config.MemoryBytes = true, s.worker.engine.engine.MemoryBytes
		s.orchestrator.config.ModelNames = s.worker.models.names()
	}
	return config, stages, nil
}
