//go:build integration && linux

package main

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/host/cgroup"
	"github.com/sluice/sluice/internal/test/testmodel"
)

var (
	soakSeed   = flag.Uint64("soak-seed", 1, "chooses the loads that meet in the soak")
	soakRounds = flag.Int("soak-rounds", 1, "how often the soak runs each load")
	soakLoads  = flag.String("soak-loads", "", "run only the loads whose names match, one at a time")
)

func TestSoak(t *testing.T) { runSoak(t, testmodel.GGUF(t, "moe", "q8_0"), 256<<20, 250) }

func TestRealSoak(t *testing.T) { runSoak(t, testmodel.Real(t, "granite", "q8_0"), 768<<20, 8) }

// soak is a server under a memory cap, and what its callers have seen.
type soak struct {
	t       *testing.T
	server  *process
	url     string
	natsURL string
	tokens  int // of a long answer

	mu       sync.Mutex
	outcomes map[string]int
}

// runSoak runs every load, three at a time, beside a caller who chats. Each request must get an answer or a coded
// refusal, and each chat an answer.
func runSoak(t *testing.T, model string, capBytes int64, tokens int) {
	cmd := command(t, "serve", "--model", model, "--stats-interval", "0")
	capMemory(t, cmd, capBytes)
	s := &soak{t: t, server: background(t, cmd), tokens: tokens, outcomes: map[string]int{}}
	s.server.awaitServing()
	s.url, s.natsURL = s.server.url("http"), s.server.url("nats")
	s.chat()
	levelBytes := s.liveHeapBytes()

	loads, together := s.loads(), 3
	if *soakLoads != "" {
		loads, together = slices.DeleteFunc(loads, func(l load) bool { return !regexp.MustCompile(*soakLoads).MatchString(l.name) }), 1
	}
	random := rand.New(rand.NewPCG(*soakSeed, 0))
	for range *soakRounds {
		random.Shuffle(len(loads), func(i, j int) { loads[i], loads[j] = loads[j], loads[i] })
		for mix := range slices.Chunk(loads, together) {
			s.runBesideChats(mix)
		}
		s.floodConnections()
	}

	awaitIdle(t, s.url)
	http.DefaultClient.CloseIdleConnections()
	eventually(t, "only this connection has a claim", func() bool { return s.metric("sluice_request_memory_used_bytes") <= 32<<10 })
	const cachesBytes = 12 << 20 // what fills once: the grammars' trie, the prefix index, stats and NATS's buffers
	var afterBytes float64
	eventually(t, "the heap is back at its level", func() bool {
		afterBytes = s.liveHeapBytes()
		return afterBytes < levelBytes+cachesBytes
	})
	peakBytes := s.peakBytes()
	if peakBytes > capBytes {
		t.Errorf("the process took %d bytes, and its cap is %d", peakBytes, capBytes)
	}
	t.Logf("peak %d MiB; live heap %.1f MiB before and %.1f after; outcomes %v", peakBytes>>20, levelBytes/(1<<20), afterBytes/(1<<20), s.outcomes)
}

func (s *soak) runBesideChats(mix []load) {
	var running sync.WaitGroup
	var names []string
	for _, l := range mix {
		names = append(names, l.name)
		running.Go(func() { l.run(l.name) })
	}
	done := make(chan struct{})
	go func() {
		running.Wait()
		close(done)
	}()
	start, chats, slowest := time.Now(), 0, time.Duration(0)
	for over := false; !over; chats++ {
		slowest = max(slowest, s.chat())
		select {
		case <-done:
			over = true
		case <-time.After(200 * time.Millisecond):
		}
	}
	if s.t.Failed() {
		s.t.Fatalf("failed under %q", names)
	}
	s.t.Logf("%q: %.1f s, %d chats, the slowest in %.2f s; peak %d MiB", names, time.Since(start).Seconds(), chats, slowest.Seconds(), s.peakBytes()>>20)
}

// chat demands an answer, and returns how long it took.
func (s *soak) chat() time.Duration {
	start := time.Now()
	outcome, detail := s.ask(chatBody("Hi", `"max_tokens":1`))
	if outcome != answered {
		s.t.Log(detail)
	}
	s.note("chat", outcome, answered)
	return time.Since(start)
}

// note counts how a request ended, which must be one of the allowed ways.
func (s *soak) note(load, outcome string, allowed ...string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := load + ": " + outcome
	s.outcomes[key]++
	if !slices.Contains(allowed, outcome) && s.outcomes[key] == 1 {
		s.t.Errorf("%s, want one of %q", key, allowed)
	}
}

func (s *soak) metric(name string) float64 {
	_, body := get(s.t, s.url+"/metrics", "")
	match := regexp.MustCompile(`(?m)^` + name + ` (\S+)`).FindStringSubmatch(body)
	if match == nil {
		s.t.Fatalf("there is no series %s in %.200s", name, body)
	}
	value, err := strconv.ParseFloat(match[1], 64)
	check(s.t, err)
	return value
}

// liveHeapBytes is the least heap over three collections, which the scrapes themselves bring about. Pools keep their
// contents for two.
func (s *soak) liveHeapBytes() float64 {
	const collections = "go_gc_duration_seconds_count"
	least := math.Inf(1)
	for until := s.metric(collections) + 3; s.metric(collections) < until; {
		least = min(least, s.metric("go_memstats_heap_alloc_bytes"))
	}
	return min(least, s.metric("go_memstats_heap_alloc_bytes"))
}

func (s *soak) peakBytes() int64 {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", s.server.cmd.Process.Pid))
	check(s.t, err)
	kib, err := strconv.ParseInt(string(regexp.MustCompile(`VmHWM:\s*(\d+)`).FindSubmatch(status)[1]), 10, 64)
	check(s.t, err)
	return kib << 10
}

// capMemory makes cmd run in a control group of its own, whose limit the kernel enforces. Where the test may make none,
// the limit is a flag, and only the peak shows a breach.
func capMemory(t *testing.T, cmd *exec.Cmd, capBytes int64) {
	for controller, limitFile := range map[string]string{"memory": "memory.limit_in_bytes", cgroup.V2: "memory.max"} {
		dirs := cgroup.Enclosing(os.DirFS("/"), controller)
		if len(dirs) == 0 {
			continue
		}
		group := filepath.Join("/", dirs[0], fmt.Sprint("sluice-soak-", os.Getpid()))
		if os.Mkdir(group, 0o755) != nil {
			continue
		}
		t.Cleanup(func() { check(t, os.Remove(group)) })
		if os.WriteFile(filepath.Join(group, limitFile), fmt.Append(nil, capBytes), 0o644) == nil {
			cmd.Path = "/bin/sh"
			cmd.Args = append([]string{"sh", "-c", `echo $$ > "$0/cgroup.procs" && exec "$@"`, group}, cmd.Args...)
			return
		}
	}
	t.Log("no control group can be made here, so the cap is --memory")
	cmd.Args = append(cmd.Args, "--memory", fmt.Sprint(capBytes))
}
