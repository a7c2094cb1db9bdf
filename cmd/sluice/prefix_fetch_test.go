//go:build integration && linux

package main

import (
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// BenchmarkRealFetch times the first token of workers that fetch Granite's KV of 4,096 tokens from a peer. Each is in a network
// namespace of its own, behind a link that the kernel shapes to 1 Gbit/s. It fails if an answer differs from the computed one.
func BenchmarkRealFetch(b *testing.B) {
	if model := os.Getenv("FETCHED_MODEL"); model != "" {
		measureFetches(b, model)
		return
	}
	self, err := os.Executable()
	check(b, err)
	inner := exec.Command("unshare", "--user", "--map-root-user", "--net", self, "-test.run=-", "-test.bench=^"+b.Name()+"$",
		"-test.benchtime=1x")
	inner.Env = append(os.Environ(), "FETCHED_MODEL="+testmodel.Real(b, "granite", "q8_0"), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	output, err := inner.CombinedOutput()
	if err != nil {
		b.Fatalf("%v (this needs unshare, nsenter, ip, tc, and leave to make user namespaces):\n%s", err, output)
	}
	for _, metric := range regexp.MustCompile(`\t *([\d.]+) (\S+)`).FindAllStringSubmatch(string(output), -1) {
		value, _ := strconv.ParseFloat(metric[1], 64)
		b.ReportMetric(value, metric[2])
	}
}

func measureFetches(b *testing.B, model string) {
	const promptTokens, linkBytesPerMS, rounds = 4096, 1e9 / 8 / 1e3, 3
	shell := func(format string, args ...any) {
		if output, err := exec.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, output)
		}
	}
	shell("ip link set lo up; ip addr add 192.0.2.1/32 dev lo")
	front := background(b, command(b, "orchestrator", "--nats-listen", "192.0.2.1:0", "--nats-token", hostsToken))
	worker := func(replica, stages string) *exec.Cmd {
		return command(b, "worker", "--model", model, "--replica", replica, "--stage", stages, "--threads=0", "--memory=3G",
			"--nats", front.url("nats"), "--nats-token", hostsToken, "--shm-dir", b.TempDir())
	}
	c := client.New(connect(b, front.url("nats"), nats.Token(hostsToken)), "")
	submit := func(tokens, seed int) client.Result {
		job := client.Job{MaxTokens: new(8), Temperature: new(0.0), Logprobs: new(2), IgnoreEOS: true}
		for i := range tokens {
			job.Prompt.Tokens = append(job.Prompt.Tokens, int32(100+(i*i*31+i*seed)%40_000))
		}
		result, err := c.Submit(b.Context(), job)
		check(b, err)
		return result
	}

	// The holder only decodes, so that the prompt has to go to another worker once the first has stopped.
	background(b, worker("holder", "decode,postprocess"))
	first := background(b, worker("first", "prefill"))
	front.awaitServing()
	want := submit(promptTokens, 1)
	first.kill()

	var results []client.Result
	for round := range rounds {
		away := worker(fmt.Sprint("second-", round), "prefill")
		away.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWNET}
		second := background(b, away)
		const shape = "root tbf rate 1gbit burst 256kb latency 50ms"
		shell(`ip link add near%[1]d type veth peer name far netns %[2]d; ip link set near%[1]d up; ip route add 192.0.2.%[3]d dev near%[1]d
			tc qdisc add dev near%[1]d %[4]s; nsenter --net --target %[2]d sh -ec 'ip addr add 192.0.2.%[3]d/24 dev far; ip link set far up
			tc qdisc add dev far %[4]s'`, round, away.Process.Pid, 2+round, shape)
		submit(256, 2+round) // it waits for the worker, and has it read its experts
		got := submit(promptTokens, 1)
		if !reflect.DeepEqual(got.Logprobs, want.Logprobs) || !slices.Equal(got.Tokens, want.Tokens) ||
			got.Stats.E2E.FetchedTokens != promptTokens-1 {
			b.Fatalf("got %v with %+v, and computed %v", got.Tokens, got.Stats.Edges, want.Tokens)
		}
		results = append(results, got)
		second.kill()
	}
	slices.SortFunc(results, func(a, b client.Result) int { return int(a.Stats.E2E.TTFTMS - b.Stats.E2E.TTFTMS) })
	stats := results[rounds/2].Stats
	fetch := stats.Edges[len(stats.Edges)-1]
	linkMS := float64(fetch.SizeBytes) / linkBytesPerMS
	b.ReportMetric(float64(fetch.SizeBytes)/1e6, "MB")
	b.ReportMetric(linkMS, "link-ms")
	b.ReportMetric(fetch.EndMS-fetch.StartMS, "fetch-ms")
	b.ReportMetric(stats.E2E.TTFTMS, "first-token-ms")
	b.ReportMetric(stats.E2E.TTFTMS/linkMS, "x-link")
	b.ReportMetric(want.Stats.E2E.TTFTMS, "computed-ms")
}
