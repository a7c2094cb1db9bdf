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

// registerBackends replaces the engine's --moe-backend with one that takes several names, and makes cuda the default device.
func (f *benchFlags) registerBackends(flags *pflag.FlagSet) {
	flag := flags.Lookup("moe-backend")
	f.flags, flag.Value, flag.DefValue = flags, newValue("backends", &f.backends, nil, f.addBackends), ""
	flag.Usage = "GPU back ends to compare, each in a fresh server, with commas: " + strings.Join(moe.Names(), ", ")
}

func (f *benchFlags) addBackends(text string) ([]string, error) {
	names := f.backends
	for word := range strings.SplitSeq(text, ",") {
		var name string
		if err := choice(&name, moe.Names()...).Set(strings.TrimSpace(word)); err != nil {
			return nil, err
		}
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if !f.flags.Changed("device") {
		f.engine.gpu.device = deviceCUDA
	}
	return names, nil
}

// serverFlags repeats the settings of the model and the engine, but for those that the back end would refuse.
func (f *benchFlags) serverFlags(backend string) []string {
	shared := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(benchFlags).registerPipeline(shared)
	omitted := []string{"device", "moe-backend"}
	switch backend {
	case moe.CPU:
		omitted = append(omitted, "hybrid-max-fetch", "vram-experts")
	case moe.Offload:
		omitted = append(omitted, "hybrid-max-fetch")
	}
	args := []string{"--device=" + deviceCUDA, "--moe-backend=" + backend}
	f.flags.Visit(func(flag *pflag.Flag) {
		if shared.Lookup(flag.Name) == nil || slices.Contains(omitted, flag.Name) {
			return
		}
		values := []string{flag.Value.String()}
		if list, ok := flag.Value.(pflag.SliceValue); ok {
			values = list.GetSlice()
		}
		for _, value := range values {
			args = append(args, "--"+flag.Name+"="+value)
		}
	})
	return args
}

// measureBackends gives each back end a process of its own, so that none inherits caches, memory or a fault.
func (f *benchFlags) measureBackends(ctx context.Context, a *app) error {
	return f.print(a, func(emit func(bench.Row) error) error {
		var failures []string
		for _, backend := range f.backends {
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
