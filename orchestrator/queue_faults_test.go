package orchestrator

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator/internal/queue"
)

const shortAckWait = 400 * time.Millisecond

func TestAJobOutlivesItsOrchestrator(t *testing.T) {
	for name, end := range map[string]func(member){"crash": member.crash, "shutdown": member.Close} {
		t.Run(name, func(t *testing.T) {
			r := newQueueRig(t)
			first := r.orchestrate(queue.Config{AckWait: shortAckWait})
			r.work()
			r.enqueue("a", "wait")
			<-r.started
			end(first)
			r.orchestrate(queue.Config{AckWait: shortAckWait})
			<-r.started
			close(r.gate)
			r.await("a", "")
			r.settled(1)
		})
	}
}

func TestDrainFinishesTheJobsInHand(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{})
	r.work()
	r.enqueue("a", "wait")
	<-r.started
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	m.queue.Drain(ended) // stops the intake
	r.enqueue("b", "hello")
	close(r.gate)
	m.queue.Drain(t.Context())
	r.expect("sluice.result", "a", `"text":"wait"`)
	r.expect("sluice.result", "b", `"pending"`)
}

func TestALongJobKeepsItsDelivery(t *testing.T) {
	r := newQueueRig(t)
	m := r.orchestrate(queue.Config{AckWait: shortAckWait})
	heartbeats := must(r.conn.SubscribeSync("$JS.ACK.>"))
	r.work()
	r.enqueue("a", "wait")
	for range 6 { // longer than AckWait
		if got := string(must(heartbeats.NextMsg(testTimeout)).Data); got != "+WPI" {
			t.Fatalf("got %q", got)
		}
	}
	close(r.gate)
	m.queue.Drain(t.Context())
	r.settled(1)
}

func TestAJobThatKeepsKillingOrchestratorsIsPoisoned(t *testing.T) {
	r := newQueueRig(t)
	config := queue.Config{AckWait: shortAckWait}
	m := r.orchestrate(config)
	crashes := must(must(jetstream.New(r.conn)).KeyValue(t.Context(), "sluice-crashes"))
	must(crashes.PutString(t.Context(), "1", "7")) // one below the limit
	r.work()
	r.enqueue("a", "wait")
	for _, end := range []func(member){member.crash, member.Close, member.crash} { // only the last counts
		<-r.started
		end(m)
		m = r.orchestrate(config)
	}
	r.await("a", "stage_failed")
	r.settled(1)
}

// throughFault runs jobs on two orchestrators, with a fault while some run and the rest wait.
func throughFault(r *queueRig, fault func()) {
	config := queue.Config{Concurrency: 4, AckWait: 2 * time.Second}
	r.orchestrate(config)
	r.orchestrate(config)
	r.work()
	jobs := jobsOf(slices.Repeat([]string{"wait"}, 24)...)
	sent, collect := r.submit(jobs)
	<-sent
	for range 2 * config.Concurrency { // so both have jobs
		<-r.started
	}
	fault()
	close(r.gate)
	for _, result := range collect() {
		if result.Text != "wait" {
			r.Errorf("got %+v", result)
		}
	}
	r.settled(uint64(len(jobs)))
	if strings.Contains(r.log.String(), "job_lost") {
		r.Error("a loss was reported")
	}
}

func TestJobsOutliveARestartOfNATS(t *testing.T) {
	t.Parallel()
	config := broker.Config{Listen: "127.0.0.1:0", DataDir: t.TempDir()}
	first := brokertest.Start(t, config)
	r := queueRigOn(t, first.URL())
	config.Listen = strings.TrimPrefix(first.URL(), "nats://")
	throughFault(r, func() {
		first.Close()
		brokertest.Start(t, config)
	})
}

func TestJobsOutliveTheLeaderOfACluster(t *testing.T) {
	t.Parallel()
	nodes := startCluster(t)
	var urls []string
	for _, node := range nodes {
		urls = append(urls, node.ClientURL())
	}
	r := queueRigOn(t, strings.Join(urls, ","))
	r.eventually("the cluster has formed", func() bool {
		return slices.ContainsFunc(nodes, func(s *server.Server) bool { return len(s.JetStreamClusterPeers()) == len(nodes) })
	})
	throughFault(r, func() {
		if replicas := must(must(jetstream.New(r.conn)).Stream(t.Context(),
			"sluice-queue")).CachedInfo().Config.Replicas; replicas != 3 {
			t.Errorf("the queue has %d replicas", replicas)
		}
		r.eventually("the queue has a leader", func() bool {
			i := slices.IndexFunc(nodes, func(s *server.Server) bool { return s.JetStreamIsStreamLeader("$G", "sluice-queue") })
			if i >= 0 {
				nodes[i].Shutdown()
			}
			return i >= 0
		})
	})
}

func startCluster(t *testing.T) (nodes []*server.Server) {
	// Clustered JetStream wants a route at the start, so the first node gets one that nobody serves.
	unserved := must(net.Listen("tcp", "127.0.0.1:0"))
	route := &url.URL{Scheme: "nats", Host: unserved.Addr().String()}
	t.Cleanup(func() { unserved.Close() })
	for i := range 3 {
		node := must(server.NewServer(&server.Options{
			ServerName: fmt.Sprint("node-", i), Host: "127.0.0.1", Port: server.RANDOM_PORT, NoSigs: true,
			JetStream: true, StoreDir: t.TempDir(), Routes: []*url.URL{route},
			Cluster: server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: server.RANDOM_PORT},
		}))
		node.Start()
		t.Cleanup(node.WaitForShutdown)
		t.Cleanup(node.Shutdown)
		if !node.ReadyForConnections(testTimeout) {
			t.Fatal("a node did not start")
		}
		nodes = append(nodes, node)
		route = &url.URL{Scheme: "nats", Host: nodes[0].ClusterAddr().String()}
	}
	return nodes
}

func TestANewOrchestratorFindsTheBacklogByID(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{}).Close()
	for _, id := range []string{"gone", "a", "b", "a"} {
		r.enqueue(id, "hello")
	}
	r.orchestrate(queue.Config{})
	r.expect("sluice.cancel", "gone", `"cancelled"`)
	r.expect("sluice.result", "b", `"pending"`)
	r.work()
	r.settled(3)
	if runs := r.runsOf("a"); runs != 1 {
		t.Errorf("it ran %d times", runs)
	}
	r.eventually("the index forgets, and so the journal", func() bool { return r.state("sluice-journal").Msgs == 0 })
}

func TestAJobWhoseResultWasNeverStoredIsNotAcked(t *testing.T) {
	r := newQueueRig(t)
	config, js := queue.Config{ResultBytes: 100_000}, must(jetstream.New(r.conn))
	m := r.orchestrate(config)
	r.work()
	must(js.Publish(t.Context(), resultSubjects+"filler", make([]byte, 99_000)))
	r.enqueue("a", strings.Repeat("x", 2000))
	r.awaitLog("cannot store a result")
	m.Close()
	must(0, must(js.Stream(t.Context(), "KV_sluice-results")).Purge(t.Context()))
	r.orchestrate(config)
	r.await("a", "")
	r.settled(2)
	if poisoned := r.state("sluice-poison").Msgs; poisoned != 0 || r.runsOf("a") != 2 {
		t.Errorf("it ran %d times, and %d jobs were poisoned", r.runsOf("a"), poisoned)
	}
}

func TestStorageThatIsAsWantedIsNotSetAgain(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{}).Close()
	requests := must(r.conn.SubscribeSync("$JS.API.>"))
	changesBy := func(config queue.Config) (subjects []string) {
		must(0, r.conn.Flush())
		r.orchestrate(config).Close()
		must(0, r.conn.Flush())
		for waiting, _, _ := requests.Pending(); waiting > 0; waiting-- {
			if subject := must(requests.NextMsg(testTimeout)).Subject; strings.Contains(subject, ".UPDATE.") ||
				strings.Contains(subject, ".CREATE.sluice-queue") {
				subjects = append(subjects, strings.TrimPrefix(subject, "$JS.API."))
			}
		}
		return slices.DeleteFunc(subjects, func(subject string) bool { return strings.Contains(subject, "history") })
	}
	if changes := changesBy(queue.Config{}); changes != nil {
		t.Errorf("the same settings made the changes %v", changes)
	}
	want := []string{"STREAM.UPDATE.sluice-queue", "CONSUMER.CREATE.sluice-queue.orchestrators"}
	if changes := changesBy(queue.Config{QueueBytes: 80 << 20, AckWait: time.Minute}); !slices.Equal(changes, want) {
		t.Errorf("other settings made the changes %v, want %v", changes, want)
	}
}

func TestAnOutageIsNotLoggedForEachJob(t *testing.T) {
	r := newQueueRig(t)
	r.orchestrate(queue.Config{ResultBytes: 100_000})
	r.work()
	must(must(jetstream.New(r.conn)).Publish(t.Context(), resultSubjects+"filler", make([]byte, 99_900)))
	for i := range 12 {
		r.enqueue(fmt.Sprint(i), "wait")
		<-r.started
	}
	tries := must(r.conn.SubscribeSync(resultSubjects + "*"))
	must(0, r.conn.Flush())
	close(r.gate)
	for range 12 * 8 { // by then each job has failed for long enough to warn
		must(tries.NextMsg(testTimeout))
	}
	if lines := strings.Count(r.log.String(), "cannot store a result"); lines == 0 || lines > 5 {
		t.Errorf("the log has %d lines of it", lines)
	}
}
