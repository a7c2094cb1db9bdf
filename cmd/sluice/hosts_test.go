//go:build integration && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/testmodel"
)

// TestTwoHostsWithClocksAnHourApart runs itself again in new user and network namespaces, so it needs no privilege
// and leaves the machine's network alone. There it is one host, and its decode worker another, behind a veth pair.
func TestTwoHostsWithClocksAnHourApart(t *testing.T) {
	if os.Getenv("IN_OWN_NETWORK") == "" {
		self, err := os.Executable()
		check(t, err)
		inner := exec.Command("unshare", "--user", "--map-root-user", "--net", self, "-test.v", "-test.run=^"+t.Name()+"$")
		inner.Env = append(os.Environ(), "IN_OWN_NETWORK=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
		output, err := inner.CombinedOutput()
		if t.Logf("%s", output); err != nil || !strings.Contains(string(output), "--- PASS") {
			t.Fatalf("%v (this test needs unshare, nsenter, ip, and leave to make user namespaces)", err)
		}
		return
	}
	shell := func(format string, args ...any) {
		if output, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
			t.Fatalf("%v: %s", err, output)
		}
	}
	shell("ip link set lo up; ip link add name near type veth peer name far; ip addr add 192.0.2.1/24 dev near; ip link set near up")

	const token = "between-hosts"
	model := testmodel.GGUF(t, "moe", "q8_0")
	front := background(t, command(t, "orchestrator", "--nats-listen", "192.0.2.1:0", "--nats-token", token))
	worker := func(stages string, more ...string) *exec.Cmd {
		return command(t, append(more, "worker", "--stage", stages, "--model", model, "--nats", front.url("nats"), "--nats-token", token, "--shm-dir", t.TempDir())...)
	}
	background(t, worker("prefill,postprocess"))
	far := worker("decode", "--clock-skew=1h")
	far.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
	background(t, far) // it waits for its network
	shell("ip link set far netns %d; nsenter --net --target %[1]d sh -ec 'ip addr add 192.0.2.2/24 dev far; ip link set far up'", far.Process.Pid)
	front.awaitServing()

	c := client.New(connect(t, front.url("nats"), nats.Token(token)), "")
	jobs, want := undisturbed(t, model, 12, 30)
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
