// Package heap measures how much memory a piece of work keeps alive.
package heap

import (
	"os"
	"os/exec"
	"runtime"
	"runtime/metrics"
	"strings"
	"testing"
	"time"
)

// LiveBytes collects the garbage, and returns what is left of the heap, with the stacks.
func LiveBytes() int64 {
	runtime.GC()
	samples := []metrics.Sample{{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"}}
	metrics.Read(samples)
	return int64(samples[0].Value.Uint64() + samples[1].Value.Uint64())
}

// SettledBytes is LiveBytes without what pools hold, which take two collections to empty.
func SettledBytes() int64 {
	runtime.GC()
	return LiveBytes()
}

// Measure samples LiveBytes while work runs, and also counts all that it allocates.
func Measure(work func()) (peakBytes, allocatedBytes int64) {
	var before, after runtime.MemStats
	base, done := SettledBytes(), make(chan struct{})
	runtime.ReadMemStats(&before)
	go func() {
		defer close(done)
		work()
	}()
	for {
		select {
		case <-done:
			runtime.ReadMemStats(&after)
			return peakBytes, int64(after.TotalAlloc - before.TotalAlloc)
		case <-time.After(2 * time.Millisecond):
			peakBytes = max(peakBytes, LiveBytes()-base)
		}
	}
}

// InExactProcess runs the test again in a process whose collector stops the world, unless this is that process. A
// collector that runs beside the program counts as live all that is allocated meanwhile.
func InExactProcess(t *testing.T) (isThisOne bool) {
	const setting = "gcstoptheworld=1"
	if os.Getenv("GODEBUG") == setting {
		return true
	}
	command := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	command.Env = append(os.Environ(), "GODEBUG="+setting)
	output, err := command.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Errorf("%v\n%s", err, output)
	}
	return false
}
