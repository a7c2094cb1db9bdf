//go:build integration && linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
)

// crowd is three orchestrators and three NATS nodes, each a process, with many workers in this one. The workers are real but for
// their stages, which compute nothing. Each has a connection of its own, and announces an engine like Granite's.
type crowd struct {
	t                      testing.TB
	urls                   []string
	brokers, orchestrators []*process
	workers                []*nats.Conn
	caller                 *nats.Conn
}

func startCrowd(t testing.TB) *crowd {
	cluster := startCluster(t)
	c := &crowd{t: t, urls: strings.Split(cluster.urls, ","), brokers: cluster.nodes}
	for _, url := range c.urls {
		cmd := command(t, "orchestrator", "--nats", url, "--log-stats", "off", "--log-requests", "off")
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		o := background(t, cmd)
		o.await("ready")
		c.orchestrators = append(c.orchestrators, o)
	}
	c.caller = connect(t, c.urls[0])
	return c
}

// growTo returns when every orchestrator has so many workers.
func (c *crowd) growTo(count int) {
	heat := slices.Repeat([][]uint32{slices.Repeat([]uint32{1234}, 32)}, 24)
	engine := func() *metrics.Engine {
		return &metrics.Engine{KVLimitBytes: 1 << 30, ExpertCache: &metrics.ExpertCache{Heat: heat}, Setup: &metrics.Setup{Threads: 8}}
	}
	for i := len(c.workers); i < count; i++ {
		var specs []stages.Spec
		for _, name := range []string{"prefill", "decode", "postprocess"} {
			specs = append(specs, stages.Spec{Name: name, Stage: stages.Func(pretend), Concurrency: 8, Model: "m", Fingerprint: "f+1"})
		}
		conn := connect(c.t, c.urls[i%len(c.urls)])
		config := stages.Config{Replica: fmt.Sprint("worker-", i), Transfer: "nats", MemoryBytes: 256 << 20, Engine: engine}
		w, err := stages.Start(conn, config, specs...)
		check(c.t, err)
		c.t.Cleanup(w.Close)
		c.workers = append(c.workers, conn)
	}
	for _, o := range c.orchestrators {
		eventually(c.t, "all workers have joined", func() bool { return strings.Count(o.wholeLog(), "a worker joined") >= count })
	}
}

// pretend takes as many milliseconds as the job has max_tokens beyond one.
func pretend(ctx context.Context, task *stages.Task) error {
	if wait := time.Duration(*task.Job().MaxTokens-1) * time.Millisecond; wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return nil
}

// call sends count requests from so many callers. It returns how long each took, in order of that time, and the requests per second.
func (c *crowd) call(callers, count int, send func() error) (times []time.Duration, perSecond float64) {
	times = make([]time.Duration, count)
	var next atomic.Int64
	var group sync.WaitGroup
	start := time.Now()
	for range callers {
		group.Go(func() {
			for i := next.Add(1); i <= int64(count); i = next.Add(1) {
				since := time.Now()
				if err := send(); err != nil {
					c.t.Error(err)
					return
				}
				times[i-1] = time.Since(since)
			}
		})
	}
	group.Wait()
	slices.Sort(times)
	return times, float64(count) / time.Since(start).Seconds()
}

// job returns what sends a job that lasts so long.
func (c *crowd) job(subject string, milliseconds int) func() error {
	body := fmt.Appendf(nil, `{"prompt":"Hi","max_tokens":%d}`, milliseconds+1)
	return func() error {
		reply, err := c.caller.Request(subject, body, patience)
		if err == nil && bytes.Contains(reply.Data, []byte(`"error"`)) {
			return errors.New(string(reply.Data))
		}
		return err
	}
}

// relayBare passes plain messages along as many hops as a job of three stages takes.
func (c *crowd) relayBare() (subject string) {
	front := connect(c.t, c.urls[0])
	hops := []*nats.Conn{front, connect(c.t, c.urls[1]), connect(c.t, c.urls[2]), connect(c.t, c.urls[0]), front}
	for i, conn := range hops {
		next := fmt.Sprint("bare.", i+1)
		_, err := conn.Subscribe(fmt.Sprint("bare.", i), func(m *nats.Msg) {
			if i == len(hops)-1 {
				_ = m.Respond(m.Data)
			} else {
				_ = conn.PublishRequest(next, m.Reply, m.Data)
			}
		})
		check(c.t, errors.Join(err, conn.Flush()))
	}
	return "bare.0"
}

// checkNoneWasLost fails if an orchestrator took a worker for dead, or had to try a job again.
func (c *crowd) checkNoneWasLost() {
	for _, o := range c.orchestrators {
		if lost := strings.Count(o.wholeLog(), "a worker left"); lost > 0 {
			c.t.Errorf("an orchestrator lost %d workers", lost)
		}
	}
	summary, err := client.New(c.caller, "").Stats(c.t.Context())
	check(c.t, err)
	if len(summary.Workers) != 3*len(c.workers) || summary.Orchestrators != 3 || len(summary.Retried) > 0 {
		c.t.Errorf("the summary has %d replicas of %d workers, %d orchestrators and the retries %v",
			len(summary.Workers), len(c.workers), summary.Orchestrators, summary.Retried)
	}
}

// cost is what a crowd has used so far, or in a second.
type cost struct{ messages, brokerBytes, brokerCPUMS, orchestratorCPUMS float64 }

func (c *crowd) cost() (sum cost) {
	for _, conn := range c.workers {
		stats := conn.Stats()
		sum.messages += float64(stats.InMsgs + stats.OutMsgs)
	}
	const (
		writtenBytes      = 3 // the field of wchar in /proc/PID/io
		user, system      = 13, 14
		millisecondsATick = 10
	)
	cpuMS := func(p *process) float64 {
		return millisecondsATick * (c.procField(p, "stat", user) + c.procField(p, "stat", system))
	}
	for i := range c.brokers {
		sum.brokerBytes += c.procField(c.brokers[i], "io", writtenBytes)
		sum.brokerCPUMS += cpuMS(c.brokers[i])
		sum.orchestratorCPUMS += cpuMS(c.orchestrators[i])
	}
	return sum
}

func (c *crowd) procField(p *process, file string, field int) float64 {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", p.cmd.Process.Pid, file))
	check(c.t, err)
	value, err := strconv.ParseFloat(strings.Fields(string(text))[field], 64)
	check(c.t, err)
	return value
}

// costPerWorker returns what is used in each second of some work, divided by the workers.
func (c *crowd) costPerWorker(work func()) cost {
	before, start := c.cost(), time.Now()
	work()
	after, divisor := c.cost(), time.Since(start).Seconds()*float64(len(c.workers))
	return cost{
		(after.messages - before.messages) / divisor, (after.brokerBytes - before.brokerBytes) / divisor,
		(after.brokerCPUMS - before.brokerCPUMS) / divisor, (after.orchestratorCPUMS - before.orchestratorCPUMS) / divisor,
	}
}

func (c cost) String() string {
	return fmt.Sprintf("%.1f messages, %.1f KB from NATS, %.3f ms of NATS's CPU, %.3f ms of the orchestrators'",
		c.messages, c.brokerBytes/1000, c.brokerCPUMS, c.orchestratorCPUMS)
}

func TestAWorkerOfALargeFleetHearsNoOther(t *testing.T) {
	c := startCrowd(t)
	c.growTo(100)
	start := time.Now()
	c.call(100, 500, c.job("sluice.jobs", 20))
	c.checkNoneWasLost()
	// In a second, a worker hears 2.5 echoes of its own, and of each orchestrator 2.5 beats and at first as many clock frames. It has
	// 15 frames of jobs, and probes for them. Heartbeats of the others would add 250 a second.
	heard := 0.0
	for _, conn := range c.workers {
		heard += float64(conn.Stats().InMsgs) / float64(len(c.workers))
	}
	if most := 100 + 40*time.Since(start).Seconds(); heard > most {
		t.Errorf("a worker heard %.0f messages, want at most %.0f", heard, most)
	}
}

// BenchmarkFleet grows a fleet to 1,000 workers, and prints at each size what a worker costs, and how long a job takes.
func BenchmarkFleet(b *testing.B) {
	const period = 4 * time.Second // a multiple of the time between two engine's figures
	c := startCrowd(b)
	bare := c.relayBare()
	for _, workers := range []int{8, 250, 500, 1000} {
		c.growTo(workers)
		time.Sleep(2 * time.Second) // for the first samples of the clocks
		fmt.Printf("%d workers\n", workers)
		fmt.Println("  for each worker and second, idle:", c.costPerWorker(func() { time.Sleep(period) }))
		// Half as many callers as workers send jobs of a second for each stage, which are long enough to get advice.
		busy := c.costPerWorker(func() { c.call(workers/2, workers/2*int(period.Seconds()), c.job("sluice.jobs", 1000)) })
		fmt.Println("  and busy:                        ", busy)
		times, _ := c.call(1, 1000, c.job("sluice.jobs", 0))
		fmt.Printf("  an empty job alone: median %v, 99th percentile %v\n", times[500], times[990])
		_, jobs := c.call(64, 10_000, c.job("sluice.jobs", 0))
		_, messages := c.call(64, 30_000, c.job(bare, 0))
		fmt.Printf("  64 callers: %.0f jobs/s, %.0f%% of plain messages\n", jobs, 100*jobs/messages)
		c.checkNoneWasLost()
	}
}
