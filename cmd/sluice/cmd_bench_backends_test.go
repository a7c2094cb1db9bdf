package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"
)

func TestBenchGivesEachBackendTheFlagsThatItTakes(t *testing.T) {
	t.Parallel()
	var f benchFlags
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	f.registerPipeline(flags)
	f.registerBackends(flags)
	flags.Bool("json", false, "")
	check(t, flags.Parse(strings.Fields("--moe-backend CPU,offload --moe-backend hybrid,cpu --json --memory 2KiB "+
		"--vram-experts 25% --hybrid-max-fetch 0")))
	if want := []string{"cpu", "offload", "hybrid"}; !slices.Equal(f.backends, want) || f.engine.gpu.device != deviceCUDA {
		t.Errorf("got %v on %s", f.backends, f.engine.gpu.device)
	}
	for backend, want := range map[string]string{
		"cpu":     "--memory=2KiB",
		"offload": "--memory=2KiB --vram-experts=25%",
		"hybrid":  "--hybrid-max-fetch=0 --memory=2KiB --vram-experts=25%",
	} {
		if got := strings.Join(f.serverFlags(backend), " "); got != "--device=cuda --moe-backend="+backend+" "+want {
			t.Errorf("%s gets %s", backend, got)
		}
	}
}

func TestBenchRefusesWrongBackends(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--moe-backend offload,gpu":              "use one of",
		"--moe-backend offload,":                 "use one of",
		"--moe-backend offload,cpu --device cpu": "needs --device cuda",
		"--device cpu --moe-backend offload,cpu": "needs --device cuda",
	} {
		if got := sluice(t, append([]string{"bench"}, strings.Fields(args)...)...); got.status != exitWrongCall ||
			!strings.Contains(got.stderr, want) {
			t.Errorf("%s gave %+v", args, got)
		}
	}
}
