package main

import (
	"strings"
	"testing"
)

func TestGPUFlagsThatAreWrongCalls(t *testing.T) {
	t.Parallel()
	for args, want := range map[string]string{
		"--moe-backend hybrid":                                 "--moe-backend needs --device cuda",
		"--gpu 1 --device cpu":                                 "--gpu needs --device cuda",
		"--device cuda --vram-ratio 90":                        "above 0 and at most 1",
		"--device cuda --vram-experts 4GiB":                    "use a count",
		"--device cuda --vram-experts 120%":                    "at most 100%",
		"--device cuda --moe-backend cpu --vram-experts 5":     "--vram-experts does not apply",
		"--device cuda --moe-backend cpu --hybrid-max-fetch 0": "--hybrid-max-fetch does not apply",
	} {
		if o := sluice(t, strings.Fields("run Hello "+args)...); o.status != 2 || !strings.Contains(o.stderr, want) {
			t.Errorf("%s: exit status %d and %q, want 2 and %q", args, o.status, o.stderr, want)
		}
	}
}
