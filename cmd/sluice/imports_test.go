package main

import (
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

// TestImportsPointOneWay checks what each package depends on, directly or not. A name includes the folders below
// it, unless it ends in $.
func TestImportsPointOneWay(t *testing.T) {
	t.Parallel()
	const (
		module   = "github.com/sluice/sluice/"
		models   = "kernels|internal/(engine|device|checkpoint|text/(tokenizer|chat|constrain|sampling))"
		pipeline = "orchestrator|client|transfer|stages$|internal/(wire|split|peercache|node/broker)"
		builtIn  = "stages/(encode|prefill|decode|postprocess|builtin|internal)"
	)
	rules := []struct{ from, never, because string }{
		{pipeline + "|metrics", models + "|" + builtIn, "the pipeline knows no stage by name, and needs no model"},
		{models, pipeline + "|" + builtIn + "|github.com/nats-io", "the engine knows nothing of jobs and messages"},
		{"stages|transfer|client", "orchestrator", "workers and clients reach the orchestrator by NATS alone"},
		{"orchestrator|client|transfer", "stages", "only workers run stages"},
		{"metrics|internal/wire$", "orchestrator|client|transfer|stages", "records are shared by all"},
		{"internal/wire", "orchestrator|transfer|stages", "messages need only the types of package client"},
		{"client", "transfer|internal/(wire/(protocol|parse|footprint|outputs)|queue|node|text)", "it links no server code"},
		{"client|stages|transfer", "github.com/ThreeDotsLabs", "only the orchestrator's queue needs Watermill"},
		{pipeline + "|metrics|" + builtIn, "go.opentelemetry.io|google.golang.org/grpc", "only internal/node exports traces"},
		{"stages", "metrics/(aggregate|tables)|github.com/(prometheus|DataDog)", "a custom worker only fills records"},
		{"kernels", "internal/(checkpoint|device|engine|host|node|split|text|wire)|metrics", "arithmetic stands alone"},
		{"internal/device/cuda/driver$", "kernels|internal/device$", "the driver knows nothing of models"},
		{"internal/engine/[a-z]+", "internal/engine$", "the engine owns its parts"},
		{"internal/engine/(planner|handoff|kvedit)", "internal/engine/(hardware|paging|rank|ring)", "they keep no state"},
		{"internal/engine/(hardware|paging|ring)", "internal/engine/rank", "only the scheduler knows who goes first"},
		{"internal/device", "internal/engine", "a device knows nothing of models and expert caches"},
		{"internal/engine/(model|moe|experts)", "internal/device/(cpu|cuda)", "the forward pass is written once, for any device"},
		{pipeline + "|" + models + "|" + builtIn, "internal/node$", "wiring comes last"},
		{"cmd", "testing|internal/test", "test helpers stay out of the binary"},
	}

	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, module+"...").Output()
	check(t, err)
	for _, rule := range rules {
		from, never := regexp.MustCompile("^("+rule.from+")(/|$)"), regexp.MustCompile("^("+rule.never+")(/|$)")
		applied := false
		for line := range strings.Lines(strings.ReplaceAll(string(listing), module, "")) {
			packages := strings.Fields(line)
			if !from.MatchString(packages[0]) {
				continue
			}
			applied = true
			for _, dependency := range packages[1:] {
				// The standard library has a folder "internal" too.
				standard := strings.HasPrefix(dependency, "internal/") && !strings.Contains(string(listing), module+dependency)
				if never.MatchString(dependency) && !standard {
					t.Errorf("%s depends on %s, but %s", packages[0], dependency, rule.because)
				}
			}
		}
		if !applied {
			t.Errorf("no package matches %s", rule.from)
		}
	}
}
