package soak

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/zeebo/xxh3"
)

// The short form, which CI runs.
const shortSeed, shortCount = 485, 100

func firstFaults(seed uint64, count int) (faults []Fault) {
	for fault := range Schedule(seed) {
		if faults = append(faults, fault); len(faults) == count {
			break
		}
	}
	return faults
}

func TestASeedRepeatsItsSchedule(t *testing.T) {
	faults := firstFaults(1, 1000)
	if !slices.Equal(faults, firstFaults(1, 1000)) || slices.Equal(faults, firstFaults(2, 1000)) {
		t.Error("a schedule should depend on its seed, and on nothing else")
	}
	// So it is the same in every process and on every system. A change of the odds or the targets changes it.
	const want = 0x8750c4c16f708378
	if hash := xxh3.HashString(fmt.Sprint(faults)); hash != want {
		t.Errorf("the schedule has the hash %#x, want %#x", hash, uint64(want))
	}
}

func TestTenThousandFaultsReachEverythingInTime(t *testing.T) {
	faults := firstFaults(2, 10_000)
	if end := faults[len(faults)-1].At; end > 19*time.Minute {
		t.Errorf("they take %v", end)
	}
	for _, class := range []Class{Worker, Part, Orchestrator, Broker} {
		for _, kind := range Kinds() {
			has := slices.ContainsFunc(faults, func(f Fault) bool { return f.Kind == kind && f.Target.Class == class })
			if isPossible := class != Orchestrator || kind != FullDisk; has != isPossible { // its storage is the brokers'
				t.Errorf("%s of a %s: %t", kind, class, has)
			}
		}
	}
	var clusterIsWhole time.Duration
	for _, f := range faults {
		if f.Target.Stays && (f.Kind == Kill || f.Kind == Upgrade) {
			t.Errorf("%v, which should stay", f)
		}
		if f.Target.Class == Broker && (f.Kind == Kill || f.Kind == Upgrade || f.Kind == FullDisk) {
			if f.At < clusterIsWhole {
				t.Errorf("%v, while another node is out", f)
			}
			clusterIsWhole = f.At + f.Length + electionTime
		}
	}
}

// missingFrom lists what a short form should have, and these faults lack.
func missingFrom(faults []Fault) (missing []string) {
	demand := func(what string, matches func(Fault) bool) {
		if !slices.ContainsFunc(faults, matches) {
			missing = append(missing, what)
		}
	}
	for _, class := range []Class{Worker, Part, Orchestrator, Broker} {
		for _, kind := range []Kind{Kill, Pause, Partition, SlowLink} {
			demand(fmt.Sprint(kind, " of a ", class), func(f Fault) bool { return f.Kind == kind && f.Target.Class == class })
		}
	}
	for _, class := range []Class{Worker, Part, Orchestrator} {
		demand(fmt.Sprint("upgrade of a ", class), func(f Fault) bool { return f.Kind == Upgrade && f.Target.Class == class })
	}
	for _, class := range []Class{Worker, SharedMemory} {
		demand(fmt.Sprint("full disk of ", class), func(f Fault) bool { return f.Kind == FullDisk && f.Target.Class == class })
	}
	for _, class := range []Class{Worker, Orchestrator} {
		demand(fmt.Sprint("long pause of a ", class), func(f Fault) bool { return f.Kind == Pause && f.IsLong() && f.Target.Class == class })
	}
	// The jobs of a killed orchestrator wait for up to 30 s if it had a backlog, which would only make the test longer.
	if slices.ContainsFunc(faults, func(f Fault) bool { return f.Kind == Kill && f.Target.Class == Orchestrator && f.At > 4*time.Second }) {
		missing = append(missing, "only early kills of orchestrators")
	}
	return missing
}

func TestTheShortFormHasEverySortOfFault(t *testing.T) {
	if missing := missingFrom(firstFaults(shortSeed, shortCount)); missing != nil {
		seed := uint64(1)
		for missingFrom(firstFaults(seed, shortCount)) != nil && seed < 10_000 {
			seed++
		}
		t.Errorf("it lacks %q: try the seed %d", missing, seed)
	}
}
