package main

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestEveryFlagIsCompletedOrTakesFreeText(t *testing.T) {
	t.Parallel()
	free := strings.Fields(`N int ints float count size duration time range list text prompt name YYYY-MM-DD index
		URL address origins key token user`)
	for _, cmd := range commandsBelow(rootCommand(&app{})) {
		for _, flag := range settableFlags(cmd.LocalFlags()) {
			if kind, _ := pflag.UnquoteUsage(flag); kind != "" && flagCompletion(flag) == nil && !slices.Contains(free, kind) {
				t.Errorf("%s: --%s takes a %q: call it by a kind that completion.go knows, or add this one there or here",
					cmd.CommandPath(), flag.Name, kind)
			}
		}
	}
}

func TestTheShellIsOfferedWhatFits(t *testing.T) {
	c := newCaches(t, os.DirFS(testmodel.Dir(t, "moe")))
	c.must("pull", hubtest.Repo)
	// Cobra's protocol ends with a number: 0 for any file, 4 for none, 8 for files with these extensions, and 16 for folders.
	for line, want := range map[string]string{
		"run --log-stats ":                      "brief summary request off :4",
		"run --device=cu":                       "cuda :4",
		"run --log-format ":                     "text json :4",
		"run --reasoning-effort m":              "minimal medium max :4",
		"run --isa pl":                          "plain :4",
		"run --prefix-cache ":                   "off :4",
		"run --threads ":                        ":4",
		"run --system ":                         ":4",
		"run ":                                  ":4",
		"run --jobs ":                           ":0",
		"run --schema ":                         "json :8",
		"run --pack o":                          "off :4",
		"run --pack ./":                         ":0",
		"run --cache-dir ":                      ":16",
		"run --model ":                          "org/repo :4",
		"run --model ./":                        ":0",
		"run -m org/repo --pack auto --quant b": "bf16 :4",
		"serve -m a=org/repo -m b=o":            "b=org/repo :4",
		"worker --stage prefill,d":              "prefill,decode :4",
		"bench --moe-backend cpu,h":             "cpu,hybrid :4",
		"inspect o":                             "org/repo :4",
		"inspect org/repo ":                     ":4",
		"perplexity ":                           ":0",
		"models rm ":                            "org/repo :4",
		"models verify org/repo ":               "gguf :8",
		"models rm org/repo --only p":           "pack profile part partial :4",
	} {
		got := c.must(append([]string{"__completeNoDesc"}, strings.Split(line, " ")...)...)
		if got = strings.ReplaceAll(got, "\n", " "); got != want {
			t.Errorf("sluice %s<Tab>: got %q, want %q", line, got, want)
		}
	}
}
