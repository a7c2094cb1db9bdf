//go:build integration && linux

package soak

import (
	"flag"
	"os"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/testmodel"
)

var (
	faultCount = flag.Int("faults", shortCount, "how many faults to apply")
	seed       = flag.Uint64("seed", shortSeed, "seed of the faults and the jobs")
	keepLogs   = flag.Bool("keep-logs", false, "keep the logs of a run that passes")
)

// patience bounds every wait. Only a failing test uses it up.
const patience = 2 * time.Minute

func TestFleetUnderFaults(t *testing.T) {
	folder := os.Getenv(folderVariable)
	if folder == "" {
		runInSandbox(t)
		return
	}
	raiseLoopback(t)
	report, began := newReport(t), time.Now()
	step := func(what string) { t.Logf("%.1f s: %s", time.Since(began).Seconds(), what) }
	model := testmodel.GGUF(t, "moe", "q8_0")
	f := startFleet(t, folder, model, report)
	conversations := script(t, programPath(folder, 0), model, *seed)
	users := connect(t, report)
	if f.awaitWhole(users.client); t.Failed() {
		return
	}
	idle, err := f.measureIdle(t.Context())
	check(t, err)
	step("the fleet is up")

	finish := users.start(conversations)
	report.during(func() { f.disturb(*seed, *faultCount) })
	step("the faults are over")
	f.settle()
	finish()
	step("the jobs have ended")
	f.awaitWhole(users.client)
	f.checkNothingLeft(users.client, idle)
	users.checkStored()
	step("the checks are done")
	f.logGrowth(idle)

	t.Logf("seed %d, %d acknowledged jobs\n%v", *seed, len(users.queued), report)
	report.demand(finished, "direct")
	report.demand(retries, "worker_lost")
	report.demand(paths, "a cached prefix", "experts read from disk", "a hand-off by shm", "a hand-off by nats")
	if *faultCount >= 1000 { // a short run may miss these, as when one election takes all its time
		report.demand(finished, "queued")
		report.demand(retries, "message_lost", "worker_left")
		report.demand(paths, "a prefix from a peer", "hops by shm", "hops by nats")
	}
}
