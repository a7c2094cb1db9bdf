package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"log"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/client"
)

// patience bounds every wait. Only a failing test ever uses it up.
const patience = 2 * time.Minute

// TestMain lets the test binary stand in for sluice, so that tests start real processes without a second build.
func TestMain(m *testing.M) {
	if model := os.Getenv("RUN_AS_BENCH"); model != "" {
		log.Fatal(holdFreshServer(model))
	}
	if os.Getenv("RUN_AS_SLUICE") != "" {
		main()
		return
	}
	if config := os.Getenv("RUN_AS_NATS"); config != "" {
		log.Fatal(runNATS(config))
	}
	os.Exit(m.Run())
}

// runNATS is a stock NATS server with a configuration file. It runs until it is killed.
func runNATS(configPath string) error {
	options, err := natsserver.ProcessConfigFile(configPath)
	if err != nil {
		return err
	}
	s, err := natsserver.NewServer(options)
	if err != nil {
		return err
	}
	s.ConfigureLogger()
	s.Start()
	s.WaitForShutdown()
	return nil
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// command returns a call of sluice that sees none of the user's settings, models or state.
func command(t testing.TB, args ...string) *exec.Cmd {
	self, err := os.Executable()
	check(t, err)
	cmd := exec.Command(self, args...)
	cmd.Dir = t.TempDir()
	cmd.Env = slices.DeleteFunc(os.Environ(),
		func(v string) bool { return strings.HasPrefix(v, "SLUICE_") || strings.HasPrefix(v, "HF_") })
	cmd.Env = append(cmd.Env, "RUN_AS_SLUICE=1", "HF_HUB_OFFLINE=1", "HF_HOME="+cmd.Dir, "GORACE=atexit_sleep_ms=0",
		"SLUICE_CACHE_DIR="+cmd.Dir, "SLUICE_DATA_DIR="+cmd.Dir, "SLUICE_THREADS=1",
		"SLUICE_FAILURE_LINGER=0s", "SLUICE_LISTEN=127.0.0.1:0", "SLUICE_NATS_LISTEN=127.0.0.1:0")
	return cmd
}

type outcome struct {
	status         int
	stdout, stderr string
}

// finish runs cmd to its end.
func finish(t testing.TB, cmd *exec.Cmd, stdin string) outcome {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	check(t, cmd.Start())
	defer time.AfterFunc(patience, func() { _ = cmd.Process.Kill() }).Stop()
	_ = cmd.Wait() // the status tells
	return outcome{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
}

func sluice(t testing.TB, args ...string) outcome {
	t.Helper()
	return finish(t, command(t, args...), "")
}

// results demands an exit status, and parses one result to a line.
func (o outcome) results(t testing.TB, status int) (results []client.Result) {
	t.Helper()
	if o.status != status {
		t.Fatalf("exit status %d, want %d\n%s", o.status, status, o.stderr)
	}
	for line := range strings.Lines(o.stdout) {
		var result client.Result
		check(t, json.Unmarshal([]byte(line), &result))
		results = append(results, result)
	}
	return results
}

// process is a server that runs until the test ends.
type process struct {
	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}

	mu      sync.Mutex
	log     []string
	changed chan struct{}
}

// background starts a server, which logs as JSON.
func background(t testing.TB, cmd *exec.Cmd) *process {
	t.Helper()
	cmd.Env = append(cmd.Env, "SLUICE_LOG_FORMAT=json")
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	p := &process{t: t, cmd: cmd, exited: make(chan struct{}), changed: make(chan struct{})}
	go func() {
		defer close(p.exited)
		lines := bufio.NewScanner(stderr)
		for lines.Buffer(nil, 1<<24); lines.Scan(); {
			p.mu.Lock()
			p.log = append(p.log, lines.Text())
			close(p.changed)
			p.changed = make(chan struct{})
			p.mu.Unlock()
		}
		_ = cmd.Wait() // the status tells
	}()
	t.Cleanup(func() {
		p.kill()
		if t.Failed() {
			t.Logf("log of %v:\n%s", cmd.Args[1:], p.wholeLog())
		}
	})
	return p
}

func (p *process) wholeLog() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.log, "\n")
}

// await returns the first log record with this message.
func (p *process) await(message string) (record map[string]any) {
	p.t.Helper()
	timeout := time.After(patience)
	for seen, ended := 0, false; ; {
		p.mu.Lock()
		lines, changed := p.log[seen:], p.changed
		p.mu.Unlock()
		for _, line := range lines {
			record = nil
			if json.Unmarshal([]byte(line), &record) == nil && record["msg"] == message {
				return record
			}
		}
		seen += len(lines)
		if ended {
			p.t.Fatalf("%v did not log %q", p.cmd.Args[1:], message)
		}
		select {
		case <-changed:
		case <-p.exited:
			ended = true
		case <-timeout:
			ended = true
		}
	}
}

// url returns the server's address for "nats" or "http".
func (p *process) url(kind string) string {
	p.t.Helper()
	url, _ := p.await("listening")[kind].(string)
	return url
}

func (p *process) kill() {
	_ = p.cmd.Process.Kill() // it may have ended already
	<-p.exited
}

func (p *process) exitStatus() int {
	p.t.Helper()
	select {
	case <-p.exited:
	case <-time.After(patience):
		p.t.Fatalf("%v does not end", p.cmd.Args[1:])
	}
	return p.cmd.ProcessState.ExitCode()
}
