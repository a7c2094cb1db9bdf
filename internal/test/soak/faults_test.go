//go:build integration && linux

package soak

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"time"
)

// disturb follows a schedule until so many of its faults have been applied, and returns when all have ended.
func (f *fleet) disturb(seed uint64, count int) {
	log, err := os.Create(filepath.Join(f.folder, "faults.log"))
	check(f.t, err)
	defer log.Close()
	var underWay sync.WaitGroup
	began := time.Now()
	for fault := range Schedule(seed) {
		time.Sleep(time.Until(began.Add(fault.At)))
		if f.report.applied() >= count {
			break
		}
		underWay.Go(func() {
			at, isApplied := time.Now(), f.apply(fault)
			fmt.Fprintf(log, "%s applied=%t %v\n", at.Format(time.RFC3339Nano), isApplied, fault)
			f.report.countFault(fault, isApplied)
		})
	}
	underWay.Wait()
}

// apply returns when the fault is over. It reports false if the fault met nothing: a link without traffic, or a process that an
// earlier fault has not yet given back.
func (f *fleet) apply(fault Fault) bool {
	m := f.byName[fault.Target.Name]
	if fault.Kind == Partition || fault.Kind == SlowLink {
		condition := Condition{
			Delay: fault.Delay, BytesPerSecond: fault.BytesPerSecond, Holds: fault.Silent, Breaks: fault.Kind == Partition && !fault.Silent,
		}
		lift := condition.Impose(m.links...)
		time.Sleep(fault.Length)
		return lift()
	}
	if fault.Kind == FullDisk && !fault.endsProcess() {
		return m.fillDisk(fault.Length)
	}
	if !m.mu.TryLock() {
		return false
	}
	defer m.mu.Unlock()
	old := m.process
	switch {
	case isClosed(old.exited): // that has failed the test, which goes on to find more
		m.restart(old.release)
		return false
	case fault.Kind == Pause:
		old.signal(syscall.SIGSTOP)
		time.Sleep(fault.Length)
		return old.signal(syscall.SIGCONT)
	case fault.Kind == Kill:
		old.kill()
		time.Sleep(fault.Length)
		m.restart(old.release)
	case m.Class == Broker: // its successor needs its ports and its store
		if fault.Kind == FullDisk && !m.fillDisk(fault.Length) {
			return false
		}
		old.drain(f.report)
		m.restart(old.release)
	default:
		f.replace(m, fault.Release)
	}
	return true
}

func (m *member) restart(release int) {
	m.process = m.start(release)
	m.process.awaitReady(m.report)
}

// replace starts the new process before it stops the old one, as the docs advise.
func (f *fleet) replace(m *member, release int) {
	old := m.process
	m.restart(release)
	f.draining.Go(func() { old.drain(f.report) })
}

func (m *member) fillDisk(length time.Duration) bool {
	filler, err := m.disk.fill()
	if err != nil {
		m.report.fail("a disk cannot be filled", "%s: %v", m.Name, err)
		return false
	}
	time.Sleep(length)
	return filler.Close() == nil
}

// settle ends the rollout among the parts, since a ring needs one release, and waits for all that drains.
func (f *fleet) settle() {
	var starting sync.WaitGroup
	for _, m := range f.of(Broker, Orchestrator, Worker, Part) {
		if isClosed(m.process.exited) || m.Class == Part && m.process.release != 0 {
			starting.Go(func() { f.replace(m, 0) })
		}
	}
	starting.Wait()
	f.draining.Wait()
}
