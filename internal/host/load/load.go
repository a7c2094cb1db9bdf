// Package load measures how many cores other programs leave to this process.
package load

import (
	"math"
	"sync"
	"time"

	"github.com/prometheus/procfs"
)

// leastInterval spans enough of the kernel's ticks, of 10 ms, to count cores.
const leastInterval = time.Second / 4

// Meter compares each reading of the kernel's counters with the one before. It is safe for concurrent use.
type Meter struct {
	mu          sync.Mutex
	read        time.Time
	freeSeconds float64
	freeCores   *int
}

// FreeCores returns how many CPUs were idle, or ran this process, since the reading before. It is nil at the first reading, and on
// a system without /proc.
func (m *Meter) FreeCores() *int {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := time.Now()
	if now.Sub(m.read) < leastInterval {
		return m.freeCores
	}
	seconds, err := readFreeSeconds(procfs.DefaultMountPoint)
	if err != nil {
		return nil
	}
	if !m.read.IsZero() {
		m.freeCores = new(max(0, int(math.Round((seconds-m.freeSeconds)/now.Sub(m.read).Seconds()))))
	}
	m.read, m.freeSeconds = now, seconds
	return m.freeCores
}

// readFreeSeconds adds the process's own time to the idle time of the CPUs that it may use.
func readFreeSeconds(mountPoint string) (float64, error) {
	proc, err := procfs.NewFS(mountPoint)
	if err != nil {
		return 0, err
	}
	host, err := proc.Stat()
	if err != nil {
		return 0, err
	}
	self, err := proc.Self()
	if err != nil {
		return 0, err
	}
	own, err := self.Stat()
	if err != nil {
		return 0, err
	}
	status, err := self.NewStatus()
	seconds := own.CPUTime()
	for _, cpu := range status.CpusAllowedList {
		seconds += host.CPU[int64(cpu)].Idle + host.CPU[int64(cpu)].Iowait
	}
	return seconds, err
}
