package orchestrator

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

// outsideRig is a rig on a stock server.
func outsideRig(t *testing.T, options server.Options) *queueRig {
	t.Parallel()
	options.Host, options.Port, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	options.JetStream, options.StoreDir = true, t.TempDir()
	return queueRigOn(t, startServer(t, &options).ClientURL())
}

func startServer(t *testing.T, options *server.Options) *server.Server {
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(s.WaitForShutdown)
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(testTimeout) {
		t.Fatal("NATS did not start")
	}
	return s
}

func TestALeafNodeIsNoCluster(t *testing.T) {
	hub := &server.Options{Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
		LeafNode: server.LeafNodeOpts{Host: "127.0.0.1", Port: server.RANDOM_PORT}}
	startServer(t, hub)
	remote := &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", hub.LeafNode.Port)}
	r := outsideRig(t, server.Options{ServerName: "leaf",
		LeafNode: server.LeafNodeOpts{Remotes: []*server.RemoteLeafOpts{{URLs: []*url.URL{remote}}}}})
	if r.conn.ConnectedClusterName() == "" {
		t.Fatal("the leaf node names no cluster, so this tests nothing")
	}
	r.orchestrate(queue.Config{})
	r.work()
	_, collect := r.submit(jobsOf("large"))
	if result := collect()[0]; len(result.Text) != 2<<20 {
		t.Errorf("got %d bytes, %v", len(result.Text), result.Error)
	}
}

func TestNoResultBlocksTheOthers(t *testing.T) {
	const reserved = 2*64<<20 + 2*32<<20 + 28<<20 // jobs and results, poison and crashes, journal and batches
	for name, c := range map[string]struct {
		storeBytes, resultBytes int64
		prompt                  string
		fits                    bool
	}{
		"little room for the bulk": {reserved + 9<<20, 0, "large", true},
		"no room for the bulk":     {reserved + 1<<20, 0, "large", false},
		"larger than the bucket":   {1 << 30, 20_000, strings.Repeat("x", 30_000), false},
	} {
		t.Run(name, func(t *testing.T) {
			r := outsideRig(t, server.Options{JetStreamMaxStore: c.storeBytes})
			r.orchestrate(queue.Config{ResultBytes: c.resultBytes, Concurrency: 1})
			r.work()
			r.enqueue("a", c.prompt)
			r.enqueue("b", "hello")
			if c.fits {
				r.await("a", "")
			} else if result := r.await("a", "overloaded"); !strings.Contains(result.Error.Message, "no room for its result") {
				t.Errorf("got %v", result.Error)
			}
			r.await("b", "")
		})
	}
}

func TestLowerLimitsDropNothing(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{}).Close()
	for i := range 12 {
		r.enqueue(fmt.Sprint(i), strings.Repeat("x", 500_000))
	}
	r.orchestrate(queue.Config{QueueBytes: 1 << 20})
	r.work()
	r.settled(12)
	stream := must(must(jetstream.New(r.conn)).Stream(t.Context(), "sluice-queue"))
	r.eventually("the limit has come down", func() bool { return must(stream.Info(t.Context())).Config.MaxBytes <= 5<<20 })
}

func TestTheQueueFitsTheDiskAndTheMemory(t *testing.T) {
	r := newQueueRig(t)
	var free atomic.Int64
	free.Store(1 << 30)
	r.memoryBytes = 16 << 20
	r.orchestrate(queue.Config{FreeBytes: func() (int64, bool) { return free.Load(), true }})
	stream := must(must(jetstream.New(r.conn)).Stream(t.Context(), "sluice-queue"))
	if config := stream.CachedInfo().Config; config.MaxBytes != 64<<20 || config.MaxMsgs != 149_796 {
		t.Errorf("the limits are %d bytes and %d jobs", config.MaxBytes, config.MaxMsgs)
	}
	free.Store(20 << 20)
	r.eventually("jobs may take half of the disk", func() bool {
		return must(stream.Info(t.Context())).Config.MaxBytes == 10<<20
	})
}

func TestLargeJobsStayInJetStreamUntilThereIsRoom(t *testing.T) {
	r := newQueueRig(t)
	r.memoryBytes = 12 << 20
	m := r.orchestrate(queue.Config{})
	r.work()
	jobs := jobsOf(slices.Repeat([]string{"wait"}, 24)...)
	for _, job := range jobs {
		job.Tools = fmt.Appendf(nil, `[{"type": "function", "function": {"name": "f", "description": %q}}]`,
			strings.Repeat("x", 500_000))
	}
	sent, collect := r.submit(jobs)
	<-sent
	r.expect("sluice.result", jobs[len(jobs)-1].ID, `"pending"`)
	// Each counts three times, and none is taken once half of the allowance is used.
	const most = 5
	for range most {
		<-r.started
	}
	consumer := must(must(jetstream.New(r.conn)).Consumer(t.Context(), "sluice-queue", "orchestrators"))
	if taken := consumer.CachedInfo().NumAckPending; taken != most {
		t.Errorf("%d jobs were taken", taken)
	}
	close(r.gate)
	for _, result := range collect() {
		if result.Error != nil {
			t.Error(result.Error)
		}
	}
	r.eventually("all memory is given back", func() bool {
		used, _ := m.Allowance().Bytes()
		return used == 0
	})
}

func TestEveryJobOfAFloodIsQueuedOrRefused(t *testing.T) {
	r := newQueueRig(t)
	r.memoryBytes = 4 << 20
	r.orchestrate(queue.Config{})
	const jobs = 24
	for i := range jobs {
		must(0, r.conn.Publish("sluice.jobs", fmt.Appendf(nil, `{"id": "j%d", "prompt": "%s"}`, i, strings.Repeat("x", 400_000))))
	}
	refused := 0
	r.eventually("all are accounted for", func() bool {
		for msg, err := r.announced.NextMsg(1); err == nil; msg, err = r.announced.NextMsg(1) {
			if strings.Contains(string(msg.Data), `"code":"overloaded"`) {
				refused++
			}
		}
		return refused+int(r.state("sluice-queue").Msgs) == jobs
	})
	if refused > 0 {
		r.awaitLog("dropped a job that had no reply subject")
	}
	t.Logf("%d were refused", refused)
}

func TestAServerWithoutJetStreamIsToldApart(t *testing.T) {
	t.Parallel()
	r := queueRigOn(t, brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"}).URL())
	if err := r.orchestrate(queue.Config{}).queue.Err(); !errors.Is(err, queue.ErrNoJetStream) {
		t.Errorf("got %v", err)
	}
}
