//go:build integration && linux

package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

// These tests run the last release's real program, which .ci/needs-last-release.sh builds.

func oldCommand(t testing.TB, args ...string) *exec.Cmd {
	path, err := exec.LookPath("sluice-8bbda39")
	check(t, err)
	cmd := command(t, args...)
	cmd.Path = path
	return cmd
}

// upgrade is a queue of jobs, and what an undisturbed process of each release answers. Their log-probabilities differ by rounding.
type upgrade struct {
	t               *testing.T
	model, pipeline string
	jobs            []client.Job
	want, wantOld   []client.Result
}

func newUpgrade(t *testing.T, jobs int) upgrade {
	u := upgrade{t: t, model: testmodel.GGUF(t, "moe", "q8_0"), pipeline: writeFile(t, "pipeline.yaml", gatePipeline)}
	u.jobs, u.want = undisturbed(t, u.model, jobs, 8)
	var lines bytes.Buffer
	for _, job := range u.jobs {
		check(t, json.NewEncoder(&lines).Encode(job))
	}
	u.wantOld = finish(t, oldCommand(t, "run", "--model", u.model, "--jobs", "-"), lines.String()).results(t, 0)
	return u
}

// queue returns once each job is acknowledged.
func (u upgrade) queue(conn *nats.Conn, jobs []client.Job) {
	for _, job := range jobs {
		body, err := json.Marshal(job)
		check(u.t, err)
		eventually(u.t, job.ID+" is queued", func() bool { // the stream may still be in the making
			ack, err := conn.Request("sluice.queue", body, patience)
			return err == nil && strings.Contains(string(ack.Data), `"seq"`) && !strings.Contains(string(ack.Data), "error")
		})
	}
}

// collect awaits the first n results, and checks them. Those that were collected before must not have run again.
func (u upgrade) collect(conn *nats.Conn, n int, before []client.Result) (results []client.Result) {
	u.t.Helper()
	for i, want := range u.want[:n] {
		got := awaitStored(u.t, conn, want.ID)
		if got.Error == nil && got.Stats.Stages[0].Replica == "old" {
			want = u.wantOld[i]
		}
		sameAnswer(u.t, got, want)
		if i < len(before) && (got.Queue.Sequence != before[i].Queue.Sequence || got.Stats.E2E.TotalMS != before[i].Stats.E2E.TotalMS) {
			u.t.Errorf("%s had a result, and has another now", want.ID)
		}
		results = append(results, got)
	}
	return results
}

func (p *process) awaitInLog(text string) {
	p.t.Helper()
	eventually(p.t, "the log has "+text, func() bool { return strings.Contains(p.wholeLog(), text) })
}

func (p *process) awaitHealth(status int, text string) {
	p.t.Helper()
	eventually(p.t, "/health says "+text, func() bool {
		got, body := get(p.t, p.url("http")+"/health?ready", "")
		return got == status && strings.Contains(body, text)
	})
}

func startOutsideNATS(t *testing.T) (url string) {
	server, err := broker.Start(broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()})
	check(t, err)
	t.Cleanup(server.Close)
	return server.URL()
}

func TestUpgradeByStopAndStartLosesNoJob(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*process){"stopped": (*process).stop, "killed": (*process).kill} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const finished, all = 4, 30
			u := newUpgrade(t, all)
			args := []string{"serve", "--model", u.model, "--pipeline", u.pipeline, "--data-dir", t.TempDir(), "--drain-timeout", "100ms"}
			old := background(t, oldCommand(t, append(args, "--replica", "old")...))
			conn, gate := connect(t, old.url("nats")), startGate(t, old.url("nats"))
			u.queue(conn, u.jobs[:finished])
			results := u.collect(conn, finished, nil)
			gate.setClosed(true)
			u.queue(conn, u.jobs[finished:])
			gate.awaitHolding(t, 1)
			end(old)
			conn.Close()

			url := background(t, command(t, args...)).url("nats")
			startGate(t, url)
			u.collect(connect(t, url), all, results)
		})
	}
}

func TestRollingUpgradeLosesNoJob(t *testing.T) {
	t.Parallel()
	const beforehand, ofOldAlone, sideBySide, all = 4, 12, 32, 72 // the jobs so far, after each step
	u, url := newUpgrade(t, all), startOutsideNATS(t)
	orchestrator := []string{"orchestrator", "--nats", url, "--pipeline", u.pipeline, "--drain-timeout", "100ms"}
	worker := []string{"worker", "--nats", url, "--model", u.model, "--health-listen", "127.0.0.1:0", "--memory", "512M",
		"--stage", "prefill,decode,postprocess", "--drain-timeout", "100ms", "--replica"}
	conn, gate := connect(t, url), startGate(t, url)
	oldOrchestrator, oldWorker := background(t, oldCommand(t, orchestrator...)), background(t, oldCommand(t, append(worker, "old")...))
	oldOrchestrator.awaitServing() // until then it answers that no job is known
	u.queue(conn, u.jobs[:beforehand])
	results := u.collect(conn, beforehand, nil)
	gate.setClosed(true)
	u.queue(conn, u.jobs[beforehand:ofOldAlone])
	gate.awaitHolding(t, 1)

	newWorker := background(t, command(t, append(worker, "new")...))
	why := fmt.Sprintf("an orchestrator speaks wire version 1, and this process %d", protocol.Version)
	newWorker.awaitInLog(why)
	newWorker.awaitHealth(http.StatusServiceUnavailable, "this worker gets no jobs: "+why)
	oldOrchestrator.awaitInLog(fmt.Sprintf("wire version %d, not 1", protocol.Version))

	newOrchestrator := background(t, command(t, orchestrator...))
	newWorker.awaitHealth(http.StatusOK, "only some orchestrators give this worker jobs: "+why)
	newOrchestrator.awaitInLog(why)
	u.queue(conn, u.jobs[ofOldAlone:sideBySide])
	gate.awaitHolding(t, 2)
	gate.setClosed(false)
	results = u.collect(conn, sideBySide, results)

	gate.setClosed(true)
	u.queue(conn, u.jobs[sideBySide:])
	gate.awaitHolding(t, 2)
	oldOrchestrator.stop()
	oldWorker.stop()
	gate.setClosed(false)
	served := map[string]int{}
	for _, result := range u.collect(conn, all, results) {
		stages := result.Stats.Stages
		served[stages[0].Replica]++
		if stages[1].Replica != stages[0].Replica || stages[2].Replica != stages[0].Replica {
			t.Errorf("%s ran on workers of both versions: %+v", result.ID, stages)
		}
	}
	if served["old"] <= beforehand || served["new"] <= all-sideBySide {
		t.Errorf("the workers served %v", served)
	}
}

func TestTheLastReleasesWorkersGetNoJobsAndAllSayWhy(t *testing.T) {
	t.Parallel()
	model, url := testmodel.GGUF(t, "moe", "q8_0"), startOutsideNATS(t)
	why := fmt.Sprintf("wire version 1, not %d", protocol.Version)
	orchestrator := background(t, command(t, "orchestrator", "--nats", url, "--no-worker-timeout", "100ms"))
	worker := background(t, oldCommand(t, "worker", "--nats", url, "--model", model, "--memory", "512M", "--stage", "prefill,decode,postprocess"))
	orchestrator.awaitInLog(why)
	orchestrator.awaitHealth(http.StatusServiceUnavailable, why)
	worker.awaitInLog(fmt.Sprintf("wire version %d, and this program speaks 1", protocol.Version))

	conn := connect(t, url)
	if result := request(t, conn, `{"prompt": "Hi"}`); result.Error == nil || !strings.Contains(result.Error.Message, why) {
		t.Errorf("a job gives %+v", result)
	}
	summary, err := client.New(conn, "").Stats(t.Context())
	check(t, err)
	if len(summary.Workers) != 3 || slices.ContainsFunc(summary.Workers, func(w metrics.Worker) bool { return w.State != why }) {
		t.Errorf("the stats have %+v", summary.Workers)
	}
}

func TestPartsOfTwoVersionsFormNoRingAndSayWhy(t *testing.T) {
	t.Parallel()
	model, url := testmodel.GGUF(t, "moe", "q8_0"), startOutsideNATS(t)
	part := []string{"worker", "--nats", url, "--model", model, "--memory", "512M", "--health-listen", "127.0.0.1:0", "--layers"}
	oldLeader, follower := background(t, oldCommand(t, append(part, "1/2")...)), background(t, command(t, append(part, "2/2")...))
	why := fmt.Sprintf("speaks wire version 1, not %d", protocol.Version)
	oldLeader.awaitHealth(http.StatusServiceUnavailable, fmt.Sprintf("speaks wire version %d, not 1", protocol.Version))
	follower.awaitHealth(http.StatusServiceUnavailable, why)
	follower.awaitInLog(why)

	oldOrchestrator := background(t, oldCommand(t, "orchestrator", "--nats", url))
	follower.awaitInLog(protocol.RefusedWarning)
	oldOrchestrator.stop()
	background(t, command(t, "orchestrator", "--nats", url)).awaitHealth(http.StatusServiceUnavailable, why)
}

func TestAStageBuiltOnTheLastReleasesLibraryGetsJobs(t *testing.T) {
	t.Parallel()
	pipeline, err := filepath.Abs(lastRelease + "examples/shout/pipeline.yaml")
	check(t, err)
	url := background(t, command(t, "orchestrator", "--pipeline", pipeline, "--no-worker-timeout", "2m")).url("nats")
	background(t, exec.Command("shout-8bbda39", "-nats", url))
	if result := request(t, connect(t, url), `{"prompt": "hello there"}`); result.Text != "HELLO THERE" {
		t.Errorf("got %+v", result)
	}
}
