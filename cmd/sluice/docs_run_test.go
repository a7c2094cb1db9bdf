//go:build integration

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestDocsPythonCompiles(t *testing.T) {
	t.Parallel()
	const compile = "import sys; compile(sys.stdin.read(), sys.argv[1], 'exec')"
	for _, page := range readDocPages(t) {
		for _, block := range page.blocks {
			if block.language == "python" {
				finish(t, exec.Command("python3", "-c", compile, block.where), block.text).succeeded(t)
			}
		}
	}
}

// TestDocsGuidesRun follows the README and each guide from top to bottom, with a tiny model in place of the default one.
func TestDocsGuidesRun(t *testing.T) {
	t.Parallel()
	for _, page := range readDocPages(t) {
		if page.path != "README.md" && !strings.HasPrefix(page.path, "docs/guides/") {
			continue
		}
		t.Run(filepath.Base(page.path), func(t *testing.T) {
			t.Parallel()
			terminal := newDocTerminal(t)
			ran := 0
			for _, block := range page.blocks {
				if block.language == "sh" && block.note == "" {
					terminal.run(block)
					ran++
				}
			}
			if ran == 0 {
				t.Error("the page has no block that runs")
			}
		})
	}
}

// docTerminal is a reader's folder and environment, and the server in the reader's second terminal.
type docTerminal struct {
	t      *testing.T
	dir    string
	env    []string
	server *process
}

func newDocTerminal(t *testing.T) *docTerminal {
	template := command(t)
	bin := t.TempDir()
	check(t, os.Symlink(template.Path, filepath.Join(bin, "sluice")))
	env := append(template.Env,
		"PATH="+bin+string(os.PathListSeparator)+os.Getenv("PATH"),
		"SLUICE_MODEL="+testmodel.GGUF(t, "moe", "q8_0"),
		"SLUICE_MAX_TOKENS=64", // random weights seldom end an answer
	)
	return &docTerminal{t: t, dir: template.Dir, env: env}
}

var needsServer = regexp.MustCompile(`localhost:8000|sluice (submit|stats|queue|explain|resize)`)

// run runs a block in bash. A block that is only `sluice serve` replaces the server instead.
func (d *docTerminal) run(block docBlock) {
	d.t.Logf("running %s", block.where)
	args, ok := sluiceArgs(shellCommands(block.text)[0])
	if ok && args[0] == "serve" {
		if strings.Count(block.text, "\n") > 1 {
			d.t.Fatal("sluice serve does not return, so it needs a block of its own")
		}
		d.serve(args)
		return
	}
	script := block.text
	if needsServer.MatchString(script) {
		if d.server == nil {
			d.t.Fatal("the page has not started a server")
		}
		// The server is on free ports, and not on the default ones.
		script = "export SLUICE_NATS=" + d.server.url("nats") + "\n" +
			strings.ReplaceAll(script, "localhost:8000", strings.TrimPrefix(d.server.url("http"), "http://"))
	}
	const strictCurl = `curl() { command curl --fail-with-body --noproxy '*' "$@"; }` + "\n"
	shell := exec.Command("bash", "-euo", "pipefail", "-c", strictCurl+script)
	shell.Dir, shell.Env = d.dir, d.env
	finish(d.t, shell, "").succeeded(d.t)
}

func (d *docTerminal) serve(args []string) {
	if d.server != nil {
		d.server.kill()
	}
	cmd := command(d.t, args...)
	cmd.Dir, cmd.Env = d.dir, slices.Clone(d.env)
	d.server = background(d.t, cmd)
	d.server.awaitServing()
}
