//go:build integration

package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// program makes the command that runs an installed sluice with these arguments.
type program func(args ...string) *exec.Cmd

func commandLine(words ...string) program {
	return func(args ...string) *exec.Cmd {
		return exec.Command(words[0], append(words[1:len(words):len(words)], args...)...)
	}
}

// answer is the tokens of sampledJob, with their log-probabilities.
type answer []client.Logprob

const (
	answerTokens = 24
	sampledJob   = `{"id": "a", "prompt": "Why is the sky blue?", "date": "2026-01-01", "max_tokens": 24, "ignore_eos": true, ` +
		`"temperature": 1, "seed": 7, "logprobs": 0}`
)

func (want answer) check(t *testing.T, got answer) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the answer is\n%v, and on Linux on amd64\n%v", got, want)
	}
}

// startServer returns once cmd is ready at that address. stop interrupts it, and expects an orderly end.
func startServer(t *testing.T, cmd *exec.Cmd, httpAddress string) (stop func()) {
	t.Helper()
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	cmd.WaitDelay = time.Minute
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v (.ci/needs-release.sh installs QEMU, Wine and buildah)", err)
	}
	ended := make(chan struct{})
	go func() {
		_ = cmd.Wait() // stop looks at its state
		close(ended)
	}()
	interrupt := func() {
		_ = cmd.Process.Signal(os.Interrupt)
		defer time.AfterFunc(time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
		<-ended
	}
	t.Cleanup(func() {
		if interrupt(); t.Failed() {
			t.Logf("%s\n%s", cmd, &log)
		}
	})
	await(t, func() string {
		select {
		case <-ended:
			t.Fatal("the server has ended")
		default:
		}
		if health := fetch("GET", httpAddress+"/health?ready", ""); !strings.Contains(health, `"status":"ok"`) {
			return health
		}
		return ""
	})
	return func() {
		if interrupt(); !cmd.ProcessState.Success() {
			t.Errorf("after an interrupt, the server ends with %s", cmd.ProcessState)
		}
	}
}

// jobFolder returns a folder with a checkpoint in moe/, and sampledJob in job.jsonl.
func jobFolder(t *testing.T) (dir string) {
	dir = filepath.Join(t.TempDir(), "a folder")
	if err := os.CopyFS(dir+"/moe", os.DirFS(testmodel.Dir(t, "moe"))); err != nil {
		t.Fatal(err)
	}
	write(t, dir+"/job.jsonl", sampledJob, 0o644)
	return dir
}

func write(t *testing.T, path, text string, mode os.FileMode) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), mode); err != nil {
		t.Fatal(err)
	}
}

// submit runs a command that answers sampledJob on its standard output. Experts must have been read from disk for it.
func submit(t *testing.T, cmd *exec.Cmd) answer {
	t.Helper()
	var log strings.Builder
	cmd.Stderr = &log
	printed, err := cmd.Output()
	var result client.Result
	if err != nil || json.Unmarshal(printed, &result) != nil || len(result.Logprobs) != answerTokens {
		t.Fatalf("%s: %v\n%s\n%s", cmd, err, printed, &log)
	}
	if result.Stats.Experts.Misses == 0 {
		t.Error("no expert was read from disk")
	}
	return result.Logprobs
}

// serveAJob has a server find the free memory, download and convert a checkpoint, lock its data folder, admit its own user, and
// answer a queued job.
func serveAJob(t *testing.T, p program) answer {
	dir, httpAddress, natsAddress := jobFolder(t), freeAddress(t), freeAddress(t)
	hub := hubtest.Start(t, os.DirFS(dir+"/moe"), nil)
	inDir := func(args ...string) *exec.Cmd {
		cmd := p(args...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "HF_ENDPOINT="+hub.URL, "HF_HOME=hub", "HF_HUB_CACHE=", "HF_HUB_OFFLINE=", "HF_TOKEN=")
		return cmd
	}
	serve := func(httpAddress, natsAddress string) *exec.Cmd {
		return inDir("serve", "--model", hubtest.Repo, "--expert-cache", "30%", "--threads", "1",
			"--cache-dir", "cache", "--data-dir", "data", "--listen", httpAddress, "--nats-listen", natsAddress)
	}
	defer startServer(t, serve(httpAddress, natsAddress), httpAddress)()

	second := serve("127.0.0.1:0", "127.0.0.1:0")
	var refusal strings.Builder
	second.Stderr = &refusal
	if err := second.Start(); err != nil {
		t.Fatal(err)
	}
	defer time.AfterFunc(time.Minute, func() { _ = second.Process.Kill() }).Stop()
	if err := second.Wait(); !strings.Contains(refusal.String(), "another process is using the data folder") {
		t.Errorf("a second server on the same data folder: %v\n%s", err, &refusal)
	}
	return submit(t, inDir("submit", "--nats", "nats://"+natsAddress, "--queue", "--jobs", "job.jsonl"))
}
