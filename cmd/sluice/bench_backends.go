package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/cmd/sluice/internal/bench"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/node/broker"
)

// backendList is bench's --moe-backend. It takes several names, and makes cuda the default device.
type backendList struct {
	names []string
	flags *pflag.FlagSet
}

// replace takes the place of the flag that the engine has.
func (l *backendList) replace(flags *pflag.FlagSet) {
	flag := flags.Lookup("moe-backend")
	l.flags, flag.Value, flag.DefValue = flags, l, ""
	flag.Usage = "back ends to compare on the GPU, each in a fresh server, of " + strings.Join(moe.Names(), ", ")
}

func (l *backendList) String() string { return strings.Join(l.names, ",") }
func (l *backendList) Type() string   { return "names" }

func (l *backendList) Set(text string) error {
	for word := range strings.SplitSeq(text, ",") {
		name := newChoice(moe.Names()...)
		if err := name.Set(strings.TrimSpace(word)); err != nil {
			return err
		}
		if !slices.Contains(l.names, name.value) {
			l.names = append(l.names, name.value)
		}
	}
	if l.flags.Changed("device") {
		return nil
	}
	return l.flags.Lookup("device").Value.Set(deviceCUDA)
}

// serverFlags repeats the settings of the model and the engine, but for those that the back end would refuse.
func (f *benchFlags) serverFlags(backend string) []string {
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(benchFlags).registerPipeline(shared)
	left := []string{"device", "moe-backend"}
	switch backend {
	case moe.CPU:
		left = append(left, "hybrid-max-fetch", "vram-experts")
	case moe.Offload:
		left = append(left, "hybrid-max-fetch")
	}
	args := []string{"--device=" + deviceCUDA, "--moe-backend=" + backend}
	f.backends.flags.Visit(func(flag *pflag.Flag) {
		if shared.Lookup(flag.Name) != nil && !slices.Contains(left, flag.Name) {
			args = append(args, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	return args
}

// measureBackends gives each back end a process of its own, so that none inherits caches, memory or a fault.
func (f *benchFlags) measureBackends(ctx context.Context, a *app) error {
	file, err := f.openModel(ctx, a)
	if err != nil {
		return err
	}
	defer file.Close()
	return f.print(a, func(emit func(bench.Row) error) error {
		var failures []string
		for _, backend := range f.backends.names {
			log := a.log.With("moe_backend", backend)
			err := bench.WithFreshServer(ctx, f.serverFlags(backend), log, func(ctx context.Context, url string) error {
				conn, err := broker.Connect(broker.Remote{URL: url, Name: "sluice bench", Log: log, FailFast: true})
				if err != nil {
					return err
				}
				defer conn.Close()
				config, pipeline := f.config, client.New(conn, "sluice")
				config.Run, config.Stats, config.Log = remoteRun(pipeline), pipeline.Stats, log
				config.Warming = config.Stats.Warming
				return bench.Measure(ctx, config, emit)
			})
			if ctx.Err() != nil {
				return ctx.Err()
			}
			if err != nil {
				log.Warn("this back end failed")
				failures = append(failures, fmt.Sprintf("--moe-backend %s: %v", backend, err))
			}
		}
		if failures != nil {
			return errors.New(strings.Join(failures, "; "))
		}
		return nil
	})
}
