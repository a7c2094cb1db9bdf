package aggregate

import (
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/metrics"
)

func TestAJobIsToldWhatBecameOfItsWorker(t *testing.T) {
	const stale = ". The advice may no longer apply"
	announce := func(f *fixture, memoryBytes int64) {
		setup := &metrics.Setup{MemoryBytes: memoryBytes, CacheBytes: memoryBytes / 2}
		f.SetWorker(metrics.Worker{Stage: "decode", Replica: "host-0", Engine: &metrics.Engine{Setup: setup}})
	}
	leave := func(f *fixture) {
		for _, stage := range f.stages {
			f.RemoveWorker(stage, "host-0")
		}
	}
	for name, test := range map[string]struct {
		change func(*fixture) *fixture
		want   string
	}{
		"nothing": {func(f *fixture) *fixture { announce(f, 1<<30); return f }, ""},
		"left":    {func(f *fixture) *fixture { leave(f); return f }, "is no longer in the pipeline"},
		"silent":  {func(f *fixture) *fixture { f.pass(60_000); return f }, "is no longer in the pipeline"},
		"resized": {
			func(f *fixture) *fixture { announce(f, 2<<30); return f },
			"has been resized since the job ended. It now has 2.0 GiB of memory, and 1.0 GiB of that is expert cache",
		},
		"restarted": {
			func(f *fixture) *fixture { leave(f); announce(f, 1<<30); return f },
			"has restarted or joined again since the job ended. It now has 1.0 GiB of memory, and 512 MiB of that is expert cache",
		},
		"a new orchestrator": {
			func(f *fixture) *fixture { f = newFixtureAt(f.clock); announce(f, 1<<30); return f },
			"may have been restarted or resized since the job ended, which was before this orchestrator started. " +
				"It now has 1.0 GiB of memory, and 512 MiB of that is expert cache",
		},
	} {
		f := newFixture()
		announce(f, 1<<29) // a resize before the job is no news
		announce(f, 1<<30)
		f.pass(1000)
		job := metrics.Explanation{Request: jobThatWaitedForExperts(time.Second), Ended: f.clock}
		job.Advice = []string{"Resize it."}
		f.pass(100)
		got := strings.Join(test.change(f).WorkerChanges([]metrics.Explanation{job}), "\n")
		if test.want == "" && got != "" || test.want != "" && got != "the worker host-0 "+test.want+stale {
			t.Errorf("%s: %s", name, got)
		}
	}
}
