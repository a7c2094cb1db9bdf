//go:build integration

package main

import (
	"bytes"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// TestTheLastReleasesExamplesRun runs each as its own first lines say, against today's server.
func TestTheLastReleasesExamplesRun(t *testing.T) {
	t.Parallel()
	examples, err := filepath.Abs(lastRelease + "examples")
	check(t, err)
	programs, model := t.TempDir(), testmodel.GGUF(t, "moe", "q8_0")
	build := exec.Command("go", "build", "-o", programs, "./dropmiddle", "./jobs", "./shout")
	build.Dir = examples
	finish(t, build, "").succeeded(t)
	goExample := func(name string, args ...string) *exec.Cmd {
		return exec.Command(filepath.Join(programs, name), args...)
	}
	python := func(script string, args ...string) *exec.Cmd {
		return exec.Command("nats-python", append([]string{filepath.Join(examples, script)}, args...)...)
	}
	// serve returns the URL of NATS.
	serve := func(t *testing.T, pipeline string) string {
		server := background(t,
			command(t, "serve", "--model", model, "--no-worker-timeout", "2m", "--pipeline", filepath.Join(examples, pipeline)))
		return server.url("nats")
	}
	submit := func(t *testing.T, url string, job client.Job) client.Result {
		result, err := client.New(connect(t, url), "").Submit(t.Context(), job)
		check(t, err)
		return result
	}
	question := client.Job{Prompt: client.Prompt{Text: "Why is the sky blue?"}, MaxTokens: new(12), Temperature: new(0.0),
		IgnoreEOS: true}

	t.Run("clients", func(t *testing.T) {
		server := background(t, command(t, "serve", "--model", model))
		server.awaitServing()
		url := server.url("nats")
		printed := finish(t, goExample("jobs", "-nats", url), "").succeeded(t)
		for _, want := range []string{"submitted: ", "queued as ", "streamed: ", "jobs completed: "} {
			if !strings.Contains(printed, want) {
				t.Errorf("jobs did not print %q:\n%s", want, printed)
			}
		}
		book := writeFile(t, "book.txt", strings.Repeat("the river runs to the sea ", 60))
		printed = finish(t, goExample("dropmiddle", "-nats", url, "-streams", "2", "-words", "100", "-tail", "20", book),
			"").succeeded(t)
		if strings.Count(printed, "perplexity") != 2 {
			t.Errorf("dropmiddle should print a perplexity before and after:\n%s", printed)
		}
	})
	t.Run("queue-python", func(t *testing.T) {
		const jobs = 20
		p := startEchoPipeline(t, jobs, jobs, nil)
		prompts := numberedPrompts(t, jobs)
		for range 2 {
			p.expectEachOnce(t, finish(t, python("queue-python/submit.py", prompts, "--nats", p.url("nats")), ""))
		}
	})
	t.Run("shout", func(t *testing.T) {
		url := background(t, command(t, "orchestrator", "--pipeline", filepath.Join(examples, "shout/pipeline.yaml"))).url("nats")
		background(t, goExample("shout", "-nats", url))
		if got := submit(t, url, question).Text; got != "WHY IS THE SKY BLUE?" {
			t.Errorf("got %q", got)
		}
	})
	t.Run("speak", func(t *testing.T) {
		url := serve(t, "speak/pipeline.yaml")
		background(t, python("speak/speak.py", url))
		if got := submit(t, url, question); got.OutputType != "audio" || !bytes.HasPrefix(got.Data, []byte("RIFF")) {
			t.Errorf("got %d bytes of %s for %q, want a WAV file", len(got.Data), got.OutputType, got.Text)
		}
	})
	t.Run("mean", func(t *testing.T) {
		url := serve(t, "speak/mean.yaml")
		background(t, python("speak/mean.py", url))
		const hidden = 96 // of the model
		got := submit(t, url, question)
		if len(got.Data) != 4*hidden || got.Stats.Stages[3].Figures["hidden_states"].Value != 12 {
			t.Errorf("got %d bytes, and the stages %+v", len(got.Data), got.Stats.Stages)
		}
	})
}
