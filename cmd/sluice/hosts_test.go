//go:build integration && linux

package main

import (
	"fmt"
	"net"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

const hostsToken = "between-hosts"

// hosts is two network namespaces and a veth pair. The test and the orchestrator are in the near one.
type hosts struct {
	t     *testing.T
	front *process
	model string
}

// twoHosts returns nil in the outer run of [inOwnNetwork].
func twoHosts(t *testing.T) *hosts {
	if !inOwnNetwork(t) {
		return nil
	}
	h := &hosts{t: t, model: testmodel.GGUF(t, "moe", "q8_0")}
	h.shell("ip link add name near type veth peer name far; ip addr add 192.0.2.1/24 dev near; ip link set near up")
	h.front = background(t, command(t, "orchestrator", "--nats-listen", "192.0.2.1:0", "--nats-token", hostsToken))
	return h
}

func (h *hosts) shell(format string, args ...any) {
	if output, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
		h.t.Fatalf("%v: %s", err, output)
	}
}

func (h *hosts) worker(natsURL string, flags ...string) *exec.Cmd {
	return command(h.t, append(flags, "worker", "--model", h.model, "--nats", natsURL, "--nats-token", hostsToken, "--shm-dir",
		h.t.TempDir())...)
}

// start runs a worker on each host, the far one with its clock an hour ahead, and returns once a job would run.
func (h *hosts) start(near, far, farURL string) *client.Client {
	background(h.t, h.worker(h.front.url("nats"), near))
	away := h.worker(farURL, far, "--clock-skew=1h")
	away.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	background(h.t, away) // it waits for its network
	h.shell("ip link set far netns %d; nsenter --net --target %[1]d sh -ec 'ip addr add 192.0.2.2/24 dev far; ip link set far up'",
		away.Process.Pid)
	h.front.awaitServing()
	return client.New(connect(h.t, h.front.url("nats"), nats.Token(hostsToken)), "")
}

func TestTwoHostsWithClocksAnHourApart(t *testing.T) {
	h := twoHosts(t)
	if h == nil {
		return
	}
	c := h.start("--stage=prefill,postprocess", "--stage=decode", h.front.url("nats"))
	jobs, want := undisturbed(t, h.model, 12, 30)
	for i, job := range jobs {
		got, err := c.Submit(t.Context(), job)
		check(t, err)
		sameAnswer(t, got, want[i])
		total, edge := got.Stats.E2E.TotalMS, got.Stats.Edges[0]
		if edge.Transport != "nats" || edge.TxMS <= 0 || edge.RxMS <= 0 || edge.InFlightMS < 0 || edge.InFlightMS > total {
			t.Errorf("in a job of %v ms the edge is %+v", total, edge)
		}
		for entry, ms := range got.Stats.Ledger {
			if ms < 0 || ms > total {
				t.Errorf("in a job of %v ms the ledger has %v ms of %s", total, ms, entry)
			}
		}
		t.Logf("%d bytes: send %.3f ms, in flight %.3f ms, receive %.3f ms", edge.SizeBytes, edge.TxMS, edge.InFlightMS, edge.RxMS)
	}
}

// TestHopsBetweenHostsShowTheirDelay delays the far host's traffic in a relay, since not every kernel has netem.
func TestHopsBetweenHostsShowTheirDelay(t *testing.T) {
	h := twoHosts(t)
	if h == nil {
		return
	}
	const delayMS, tokens = 1.0, 200
	c := h.start("--layers=1/2", "--layers=2/2", delayedRelay(t, h.front.url("nats"), delayMS*time.Millisecond))
	jobs, want := undisturbed(t, h.model, 1, tokens)
	// On a busy machine an estimate of a clock may be off, until a later one replaces it.
	eventually(t, "each hop and the ledger have the delay", func() bool {
		got, err := c.Submit(t.Context(), jobs[0])
		check(t, err)
		sameAnswer(t, got, want[0])
		stats, delayed := got.Stats, 0
		wantPasses := float64(tokens - 1 - stats.Stages[1].AcceptedTokens) // An accepted draft saves one.
		for _, hop := range stats.Edges {
			if passes := float64(hop.Transfers); hop.FromLayers != "" && hop.FromStage == 1 {
				t.Logf("layers %s to %s by %s, for each of %v passes: send %.3f ms, in flight %.3f ms, receive %.3f ms",
					hop.FromLayers, hop.ToLayers, hop.Transport, passes, hop.TxMS/passes, hop.InFlightMS/passes, hop.RxMS/passes)
				if hop.Transport == "nats" && passes == wantPasses && hop.InFlightMS >= passes*delayMS {
					delayed++
				}
			}
		}
		t.Logf("%.1f ms in all: %v", stats.E2E.TotalMS, stats.Ledger)
		if stats.Ledger["transfer"] > stats.E2E.TotalMS {
			t.Fatal("the hops took longer than the job")
		}
		return delayed == 2 && stats.Ledger["transfer"] >= 2*(wantPasses+1)*delayMS
	})
}

// delayedRelay returns another URL for a NATS server, on which all bytes take longer by delay in each direction.
func delayedRelay(t *testing.T, url string, delay time.Duration) string {
	listener, err := net.Listen("tcp", "192.0.2.1:0")
	check(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			far, err := listener.Accept()
			if err != nil {
				return
			}
			if near, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://")); err != nil {
				far.Close()
			} else {
				go copyLate(near, far, delay)
				go copyLate(far, near, delay)
			}
		}
	}()
	return "nats://" + listener.Addr().String()
}

func copyLate(to, from net.Conn, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	defer to.Close()
	for p := range packets {
		for time.Now().Before(p.due) { // the runtime's timers may be a millisecond late
			_ = syscall.Nanosleep(new(syscall.NsecToTimespec(int64(time.Until(p.due)))), nil) // a signal only ends it early
		}
		_, _ = to.Write(p.data) // the other direction notices an end
	}
}
