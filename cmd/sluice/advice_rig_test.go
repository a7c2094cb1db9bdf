//go:build integration && unix

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/synth"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/advice"
)

// rig is a server and its workers, on which a test follows advice as a user would.
type rig struct {
	*testing.T
	model, cacheDir string
	front           *process
	processes       map[string]*process // by replica
	calls           map[string][]string
	prompts         int
}

// newRig generates a model, under a name that a shell must be told is one word.
func newRig(t *testing.T, change func(*synth.Model)) *rig {
	r := &rig{
		T: t, model: filepath.Join(t.TempDir(), "it's a model.gguf"), cacheDir: t.TempDir(),
		processes: map[string]*process{}, calls: map[string][]string{},
	}
	model := testmodel.Small(gguf.Q8_0)
	if change != nil {
		change(&model)
	}
	check(t, model.Write(t.Context(), r.model, progress.Reporter{}))
	return r
}

// start runs serve or worker under a replica's name, in place of any process that has it.
func (r *rig) start(replica string, args ...string) {
	r.Helper()
	r.calls[replica] = args
	if p := r.processes[replica]; p != nil {
		p.stop()
		if args[0] == "worker" {
			eventually(r, "the worker is missed", func() bool { return r.row(replica) == nil })
		}
	}
	args = append(slices.Clone(args), "--replica", replica, "--cache-dir", r.cacheDir, "--shm-dir", r.TempDir())
	if !slices.Contains(args, "--model") {
		args = append(args, "--model", r.model)
	}
	if args[0] == "worker" {
		args = append(args, "--nats", r.front.url("nats"))
	}
	cmd := command(r, args...)
	cmd.Env = append(cmd.Env, "GOMAXPROCS=1") // one core, so that idle ones never take the place of other advice
	p := background(r, cmd)
	r.processes[replica] = p
	if args[0] == "serve" {
		r.front = p
	}
	p.await("ready")
	eventually(r, replica+" is listed", func() bool { return r.row(replica) != nil })
}

func (p *process) stop() {
	check(p.t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.exitStatus()
}

func (r *rig) restart(replica string, flags ...string) {
	r.Helper()
	r.start(replica, slices.Concat(r.calls[replica], flags)...)
}

func (r *rig) orchestrate(flags ...string) {
	r.front = background(r, command(r, append([]string{"orchestrator"}, flags...)...))
	r.front.await("ready")
}

// leastMemory asks a server that cannot start for the --memory with which it would.
func (r *rig) leastMemory(flags ...string) string {
	if !slices.Contains(flags, "--model") {
		flags = append(flags, "--model", r.model)
	}
	refusal := sluice(r, append([]string{"serve", "--memory", "1MiB"}, flags...)...).stderr
	match := regexp.MustCompile(`--memory (\d+MiB) or more`).FindStringSubmatch(refusal)
	if match == nil {
		r.Fatal(refusal)
	}
	return match[1]
}

func (r *rig) summary() (summary metrics.Summary) {
	_, body := get(r, r.front.url("http")+"/v1/stats", "")
	check(r, json.Unmarshal([]byte(body), &summary))
	return summary
}

// row returns a replica's first stage, or that of its first model.
func (r *rig) row(replica string) *metrics.Worker {
	for _, w := range r.summary().Workers {
		if process, _, _ := strings.Cut(w.Replica, "/"); process == replica {
			return &w
		}
	}
	return nil
}

// burst is some requests that are sent at once.
type burst struct {
	requests, choices       int
	promptTokens, maxTokens int
	isRepeated              bool // all have the same prompt
	model                   string
}

// send returns the records of the jobs, or of the last 32.
func (r *rig) send(l burst) []metrics.RecentRequest {
	var sending sync.WaitGroup
	url := r.front.url("http") + "/v1/completions"
	for range l.requests {
		prompt := slices.Repeat([]int{7}, l.promptTokens)
		if !l.isRepeated {
			r.prompts++
			prompt[0] = r.prompts % 250
		}
		body, _ := json.Marshal(map[string]any{
			"model": l.model, "prompt": prompt, "n": l.choices, "max_tokens": l.maxTokens, "ignore_eos": true, "seed": 1,
		})
		sending.Go(func() {
			response, err := http.Post(url, "application/json", bytes.NewReader(body))
			if err != nil {
				r.Error(err)
				return
			}
			defer response.Body.Close()
			_, _ = io.Copy(io.Discard, response.Body) // the records tell the outcome
		})
	}
	sending.Wait()
	recent := r.summary().Recent
	return recent[:min(len(recent), l.requests*l.choices)]
}

// pipelineOf returns what advice knew when a summary was made.
func pipelineOf(s metrics.Summary, url string) *advice.Pipeline {
	p := &advice.Pipeline{Stages: node.ModelStages(), Workers: s.Workers, URL: url, Models: map[string]metrics.ModelFlags{}}
	p.Overload = s.Overload
	for _, w := range s.Workers {
		if w.Engine != nil && w.Engine.Setup != nil {
			p.Models[w.Model] = w.Engine.Setup.Model
		}
	}
	return p
}

func textOf(kind advice.Kind, items []advice.Item) string {
	if i := slices.IndexFunc(items, func(item advice.Item) bool { return item.Kind == kind }); i >= 0 {
		return items[i].Text
	}
	return ""
}

// printed returns the summary's advice of a kind, or "".
func (r *rig) printed(kind advice.Kind) string {
	s := r.summary()
	text := textOf(kind, pipelineOf(s, r.front.url("nats")).ForJobs(s.Recent, false))
	if !slices.Contains(s.Advice, text) {
		return ""
	}
	return text
}

// blame returns the advice of a kind that jobs would get if all their time were in one entry, so that only evidence decides.
func blame(entry string, kind advice.Kind, p *advice.Pipeline, jobs []metrics.RecentRequest) string {
	jobs = slices.Clone(jobs)
	for i := range jobs {
		jobs[i].Ledger = metrics.Ledger{entry: jobs[i].TotalMS}
	}
	return textOf(kind, p.ForJobs(jobs, true))
}

var (
	printedRestart = regexp.MustCompile("(?:Restart|start) (\\S+) with `(--[^`]+)`")
	printedCommand = regexp.MustCompile("`sluice ((\\w+) [^`]+)`")
)

// follow does what a text says. If that offers both a resize and a restart, it restarts.
func (r *rig) follow(text string) {
	r.Helper()
	r.Log(text)
	restarts := printedRestart.FindAllStringSubmatch(text, -1)
	for _, match := range restarts {
		r.restart(match[1], strings.Fields(match[2])...)
	}
	if restarts == nil {
		r.runCommands(text)
	}
}

// runCommands gives a text's commands to a shell, in the model's folder. They find the workers' --cache-dir only if they name it.
func (r *rig) runCommands(text string) {
	r.Helper()
	commands := printedCommand.FindAllStringSubmatch(text, -1)
	if commands == nil {
		r.Fatalf("there is no command in %q", text)
	}
	for _, match := range commands {
		self := command(r)
		cmd := exec.Command("sh", "-c", `exec "$0" `+strings.Replace(match[1], " DIR", ` "$1"`, 1), self.Path, r.cacheDir)
		cmd.Dir, cmd.Env = filepath.Dir(r.model), append(self.Env, "SLUICE_CACHE_DIR="+r.TempDir(), "SLUICE_SHM_DIR="+r.TempDir())
		if match[2] == "worker" {
			replica := fmt.Sprint("advised-", len(r.processes))
			cmd.Env = append(cmd.Env, "SLUICE_REPLICA="+replica)
			r.processes[replica] = background(r, cmd)
			r.processes[replica].await("ready")
			eventually(r, replica+" is listed", func() bool { return r.row(replica) != nil })
		} else if got := finish(r, cmd, ""); got.status != 0 {
			r.Fatalf("sluice %s: exit status %d\n%s", match[1], got.status, got.stderr)
		}
	}
}
