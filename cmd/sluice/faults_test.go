//go:build integration && linux

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

var (
	faultJobs = flag.Int("faults.jobs", 150, "jobs in TestQueueUnderFaults, which has one fault for each 25")
	faultSeed = flag.Uint64("faults.seed", 1, "seed for the order of the faults and their victims")
)

// TestQueueUnderFaults kills and pauses workers and orchestrators, and restarts NATS nodes, while queued jobs run.
func TestQueueUnderFaults(t *testing.T) {
	const (
		jobsPerFault = 25
		pause        = 3 * time.Second // long enough to be taken for dead
	)
	random := rand.New(rand.NewPCG(*faultSeed, 0))
	cluster := startCluster(t)
	f := startFleet(t, cluster.urls, orchestratorRole, orchestratorRole, "prefill,decode", "prefill", "decode", "postprocess",
		"postprocess")
	jobs, want := undisturbed(t, f.model, *faultJobs, 80)
	conn := connect(t, cluster.urls, nats.ReconnectWait(100*time.Millisecond))
	js, err := jetstream.New(conn)
	check(t, err)
	heard := hearResults(t, conn)

	var paused sync.WaitGroup
	defer paused.Wait()
	anyOf := func(indexes ...int) int { return indexes[random.IntN(len(indexes))] }
	kill := func(i int) {
		f.members[i].kill()
		f.members[i] = f.start(f.members[i].role)
	}
	freeze := func(i int) {
		victim := f.members[i].cmd.Process
		check(t, victim.Signal(syscall.SIGSTOP))
		paused.Go(func() {
			<-time.After(pause)
			_ = victim.Signal(syscall.SIGCONT) // it may have been killed since
		})
	}
	faults := []struct {
		name   string
		inject func()
	}{
		{"kill an orchestrator", func() { kill(anyOf(0, 1)) }},
		{"pause an orchestrator", func() { freeze(anyOf(0, 1)) }},
		{"kill a decode worker", func() { kill(anyOf(2, 4)) }},
		{"kill another worker", func() { kill(anyOf(3, 5, 6)) }},
		{"pause a worker", func() { freeze(anyOf(2, 3, 4, 5, 6)) }},
		{"restart a NATS node", func() { cluster.restart(anyOf(0, 1, 2)) }},
	}

	round, began := 0, time.Now()
	for batch := range slices.Chunk(jobs, jobsPerFault) {
		if round%len(faults) == 0 {
			random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
		}
		for _, job := range batch {
			enqueue(t, js, job)
		}
		// Strike when the batch has begun, so that most of it is under way.
		eventually(t, "the batch begins", func() bool {
			return slices.ContainsFunc(batch, func(job client.Job) bool { return heard.has(job.ID) }) ||
				storedResults(t, js) > round*jobsPerFault
		})
		fault := faults[round%len(faults)]
		t.Logf("%4.1f s, %d results: %s", time.Since(began).Seconds(), heard.count(), fault.name)
		fault.inject()
		round++
	}
	paused.Wait()
	eventually(t, "every job has a result", func() bool { return storedResults(t, js) >= len(jobs) })
	t.Logf("%4.1f s: all results are stored", time.Since(began).Seconds())
	eventually(t, "the queue is empty",
		func() bool { backlog := f.summary().Backlog; return backlog != nil && backlog.Pending == 0 })
	t.Logf("%4.1f s: the queue is empty", time.Since(began).Seconds())

	if writes := storedResults(t, js); writes != len(jobs) {
		t.Errorf("%d results were stored for %d jobs", writes, len(jobs))
	}
	retried := 0
	for i, job := range jobs {
		var got client.Result
		var body []byte
		eventually(t, "a result can be read", func() bool {
			reply, err := conn.Request("sluice.result", fmt.Appendf(nil, `{"id":%q}`, job.ID), 5*time.Second)
			got = (client.Result{})
			if err == nil {
				body = reply.Data
			}
			return err == nil && json.Unmarshal(body, &got) == nil && got.Queue != nil
		})
		sameAnswer(t, got, want[i])
		if got.Stats != nil && got.Stats.E2E.Retries > 0 {
			retried++
		}
		if !heard.only(job.ID, body) {
			t.Errorf("%s was announced with another result than the stored one", job.ID)
		}
	}
	t.Logf("%4.1f s: all results are read; %d jobs were moved to another worker", time.Since(began).Seconds(), retried)
	f.awaitNothingLeft()
	t.Logf("%4.1f s: nothing is left", time.Since(began).Seconds())
}

func enqueue(t *testing.T, js jetstream.JetStream, job client.Job) {
	body, err := wire.Marshal(job)
	check(t, err)
	eventually(t, "the queue stores a job", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := js.Publish(ctx, "sluice.queue", body)
		return err == nil
	})
}

// storedResults counts the writes to the bucket of results, overwrites too.
func storedResults(t *testing.T, js jetstream.JetStream) (writes int) {
	eventually(t, "JetStream answers", func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		stream, err := js.Stream(ctx, "KV_sluice-results")
		if err == nil {
			writes = int(stream.CachedInfo().State.LastSeq)
		}
		return err == nil
	})
	return writes
}

// announcements holds what was announced for each id. An announcement may be repeated, or lost in a restart.
type announcements struct {
	mu   sync.Mutex
	byID map[string][][]byte
}

func hearResults(t *testing.T, conn *nats.Conn) *announcements {
	a := &announcements{byID: map[string][][]byte{}}
	_, err := conn.Subscribe("sluice.results.*", func(message *nats.Msg) {
		a.mu.Lock()
		defer a.mu.Unlock()
		id := strings.TrimPrefix(message.Subject, "sluice.results.")
		a.byID[id] = append(a.byID[id], message.Data)
	})
	check(t, err)
	return a
}

func (a *announcements) count() int {
	a.mu.Lock()
	defer a.mu.Unlock()
	return len(a.byID)
}

func (a *announcements) has(id string) bool { return !a.only(id, nil) }

func (a *announcements) only(id string, body []byte) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return !slices.ContainsFunc(a.byID[id], func(other []byte) bool { return !bytes.Equal(other, body) })
}

// cluster is three NATS servers with JetStream, each a process.
type cluster struct {
	t       testing.TB
	urls    string
	configs []string
	nodes   []*process
}

func startCluster(t testing.TB) *cluster {
	const size = 3
	addresses := freeAddresses(t, 2*size)
	clients, routes := addresses[:size], addresses[size:]
	c := &cluster{t: t, urls: "nats://" + strings.Join(clients, ",nats://"), nodes: make([]*process, size)}
	for i := range size {
		c.configs = append(c.configs, writeFile(t, "nats.conf", fmt.Sprintf(
			"server_name: n%d\nlisten: %q\njetstream {store_dir: %q}\ncluster {name: test, listen: %q, routes: [\"nats://%s\"]}\n",
			i, clients[i], t.TempDir(), routes[i], strings.Join(routes, `", "nats://`))))
		c.restart(i)
	}
	eventually(t, "the cluster has a leader", func() bool {
		return !slices.ContainsFunc(c.nodes, func(node *process) bool { return !strings.Contains(node.wholeLog(), "metadata leader") })
	})
	return c
}

// restart returns when the node takes clients again.
func (c *cluster) restart(i int) {
	if c.nodes[i] != nil {
		c.nodes[i].kill()
	}
	cmd := command(c.t)
	cmd.Env = []string{"RUN_AS_NATS=" + c.configs[i]}
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	c.nodes[i] = background(c.t, cmd)
	eventually(c.t, "a NATS node is ready", func() bool { return strings.Contains(c.nodes[i].wholeLog(), "Server is ready") })
}

// freeAddresses lie below the ports that the system hands out, so that none is taken while its node is down.
func freeAddresses(t testing.TB, n int) (addresses []string) {
	for port := 20000 + rand.IntN(10000); len(addresses) < n && port < 32768; port++ {
		if listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			addresses = append(addresses, listener.Addr().String())
			check(t, listener.Close())
		}
	}
	return addresses
}
