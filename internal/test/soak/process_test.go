//go:build integration && linux

package soak

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os/exec"
	"sync/atomic"
	"syscall"
	"time"
)

// process is one life of a member.
type process struct {
	name    string // also that of its replica
	release int
	cmd     *exec.Cmd
	url     string // of its HTTP server, once it is ready

	ready, exited chan struct{}
	isEnding      atomic.Bool // the test has told it to
}

// start runs a command as the member's next process. Any end that the test did not order fails the test.
func (m *member) start(release int) *process {
	m.lives++
	p := &process{name: fmt.Sprint(m.Name, ".", m.lives), release: release, ready: make(chan struct{}), exited: make(chan struct{})}
	p.cmd = m.command(p)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	stderr, err := p.cmd.StderrPipe()
	if err == nil {
		err = p.cmd.Start()
	}
	if err != nil {
		m.report.fail("a process cannot be started", "%s: %v", p.name, err)
		close(p.exited)
		return p
	}
	go func() {
		defer close(p.exited)
		lines := bufio.NewScanner(stderr)
		for lines.Buffer(nil, 1<<24); lines.Scan(); {
			fmt.Fprintf(m.log, "%s %s\n", p.name, lines.Bytes())
			p.read(lines.Bytes(), m.report)
		}
		_ = p.cmd.Wait() // its state tells
		if !p.isEnding.Load() {
			m.report.fail("a process ended by itself", "%s: %v", p.name, p.cmd.ProcessState)
		}
	}()
	return p
}

// read takes what the test needs from a line of the log.
func (p *process) read(line []byte, report *report) {
	var record struct{ Level, Msg, HTTP, Reason string }
	_ = json.Unmarshal(line, &record) // NATS and the Go runtime write plain text
	switch {
	case record.Msg == "listening":
		p.url = record.HTTP
	case record.Msg == "ready" || bytes.HasSuffix(line, []byte("Server is ready")):
		if !isClosed(p.ready) {
			close(p.ready)
		}
	case record.Msg == "trying a job again":
		report.count(retries, record.Reason)
	case record.Level == "WARN" || record.Level == "ERROR":
		report.count(warnings, record.Msg)
	case bytes.HasPrefix(line, []byte("panic: ")) || bytes.HasPrefix(line, []byte("fatal error: ")):
		report.fail("a process crashed", "%s: %s", p.name, line)
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// signal reports whether the process was there to get it.
func (p *process) signal(signal syscall.Signal) bool {
	return !isClosed(p.exited) && p.cmd.Process.Signal(signal) == nil
}

func (p *process) kill() (wasAlive bool) {
	p.isEnding.Store(true)
	wasAlive = p.signal(syscall.SIGKILL)
	<-p.exited
	return wasAlive
}

// dump ends a process with the stacks of its goroutines in its log.
func (p *process) dump() {
	p.isEnding.Store(true)
	p.signal(syscall.SIGQUIT)
	<-p.exited
}

func (p *process) awaitReady(report *report) (isReady bool) {
	select {
	case <-p.ready:
		return true
	case <-p.exited:
	case <-time.After(patience):
		report.fail("a process does not get ready", "%s", p.name)
		p.dump()
	}
	return false
}

// drain demands that the process ends well after SIGTERM.
func (p *process) drain(report *report) {
	p.isEnding.Store(true)
	if !p.signal(syscall.SIGTERM) {
		return
	}
	select {
	case <-p.exited:
		if !p.cmd.ProcessState.Success() {
			report.fail("a process ended badly after SIGTERM", "%s: %v", p.name, p.cmd.ProcessState)
		}
	case <-time.After(patience):
		report.fail("a process does not end after SIGTERM", "%s", p.name)
		p.dump()
	}
}
