// Package soak runs a fleet of real processes under a seeded stream of faults, and checks that no job is lost or changed and
// that nothing leaks. This file plans the faults. The test that applies them is TestFleetUnderFaults.
package soak

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Kind is what a fault does.
type Kind string

const (
	Kill      Kind = "kill"      // SIGKILL, and a new process after the fault's length
	Pause     Kind = "pause"     // SIGSTOP, and then SIGCONT
	Partition Kind = "partition" // no byte passes the target's links
	SlowLink  Kind = "slow link"
	FullDisk  Kind = "full disk"
	Upgrade   Kind = "upgrade" // a new process replaces one that drains
)

// Kinds lists them in the order of the report.
func Kinds() []Kind { return []Kind{Kill, Pause, Partition, SlowLink, FullDisk, Upgrade} }

// Class is a sort of target.
type Class string

const (
	Worker       Class = "worker"
	Part         Class = "part"
	Orchestrator Class = "orchestrator"
	Broker       Class = "broker" // its links are its two routes
	Route        Class = "route"  // between two broker nodes
	SharedMemory Class = "shared memory"
)

// Classes lists them in the order of the report.
func Classes() []Class { return []Class{Worker, Part, Orchestrator, Broker, Route, SharedMemory} }

// Target is something that faults strike.
type Target struct {
	Name  string
	Class Class
	// A worker or part has these. Host numbers its shared memory.
	Model, Flags string
	Host         int
	// Stays says that it is never killed or replaced, so that whatever it leaks adds up until the end.
	Stays bool
}

// HasEngine reports whether it runs the model, and so has KV, experts and files of its own.
func (t Target) HasEngine() bool {
	return strings.Contains(t.Flags, "prefill") || strings.Contains(t.Flags, "decode")
}

// The model has two names, since jobs would seldom take a route with a hand-off if they could choose.
const (
	Apart    = "apart"    // prefill and decode are in different processes
	Together = "together" // they are in one process, or in a ring
)

// Targets describes the fleet. Route i joins the two nodes other than i.
func Targets() (targets []Target) {
	add := func(t Target, count, staying int) {
		for i, name := 0, t.Name; i < count; i++ {
			t.Name, t.Host, t.Stays = fmt.Sprint(name, "-", i), i/2, i < staying
			targets = append(targets, t)
		}
	}
	const onDisk = " --prefix-cache 1MiB --prefix-cache-disk 4MiB" // so little memory that pages are read back
	const part = "--stage prefill,decode --layers "
	add(Target{Class: Broker, Name: "broker"}, 3, 0)
	add(Target{Class: Route, Name: "route"}, 3, 0)
	add(Target{Class: SharedMemory, Name: "shm"}, 2, 0)
	add(Target{Class: Orchestrator, Name: "orchestrator"}, 3, 1)
	add(Target{Class: Worker, Model: Apart, Name: "prefill", Flags: "--stage prefill" + onDisk}, 3, 1)
	add(Target{Class: Worker, Model: Apart, Name: "decode", Flags: "--stage decode" + onDisk}, 3, 1)
	add(Target{Class: Worker, Model: Apart, Name: "postprocess", Flags: "--stage postprocess"}, 2, 1)
	add(Target{Class: Worker, Model: Together, Name: "whole", Flags: "--stage prefill,decode,postprocess" + onDisk}, 3, 1)
	add(Target{Class: Part, Model: Together, Name: "leader", Flags: part + "0"}, 3, 1)
	add(Target{Class: Part, Model: Together, Name: "rest", Flags: part + "1-2"}, 2, 1)
	add(Target{Class: Part, Model: Together, Name: "middle", Flags: part + "1"}, 1, 0)
	add(Target{Class: Part, Model: Together, Name: "last", Flags: part + "2"}, 1, 0)
	add(Target{Class: Part, Model: Together, Name: "auto", Flags: part + "auto --rejoin-timeout 1s"}, 3, 1)
	return targets
}

// Fault is one entry of a schedule.
type Fault struct {
	At, Length time.Duration
	Kind       Kind
	Target     Target

	// Silent says that a partition holds bytes back, as a pulled cable does. Any other breaks the connections.
	Silent bool
	// Delay and BytesPerSecond are those of a slow link, each way.
	Delay          time.Duration
	BytesPerSecond int
	// Release, 0 or 1, is the build that an upgrade starts.
	Release int
}

// IsLong reports whether the fault outlasts the silence after which a member is taken for dead.
func (f Fault) IsLong() bool { return f.Length >= leastLong }

func (f Fault) String() string {
	text := fmt.Sprintf("%.3f s: %s of %s for %v", f.At.Seconds(), f.Kind, f.Target.Name, f.Length)
	switch {
	case f.Kind == SlowLink:
		return fmt.Sprintf("%s, %v and %d B/s", text, f.Delay, f.BytesPerSecond)
	case f.Kind == Upgrade:
		return fmt.Sprint(text, ", to release ", f.Release)
	case f.Silent:
		return text + ", silent"
	}
	return text
}

const (
	meanGap   = 108 * time.Millisecond
	leastLong = 2500 * time.Millisecond
	// rollout is how long upgrades go to one release, before they go to the other.
	rollout = time.Minute
	// startTime is left to a new process before the next fault of the process.
	startTime = 400 * time.Millisecond
	// electionTime is left to the cluster after it has lost a node. JetStream waits 4 to 9 s before it replaces a leader.
	electionTime = 10 * time.Second
)

// odds has the weight of each kind of fault for each class, in the order of Kinds. Whatever costs the cluster a node is rare, because
// the queue stands still during an election.
func odds(class Class) []int {
	return map[Class][]int{
		Worker:       {60, 90, 90, 90, 50, 40},
		Part:         {25, 55, 40, 55, 10, 25},
		Orchestrator: {10, 30, 25, 35, 0, 10},
		Broker:       {8, 15, 5, 20, 8, 8},
		Route:        {0, 0, 5, 20, 0, 0},
		SharedMemory: {0, 0, 0, 0, 35, 0},
	}[class]
}

// Schedule yields faults without end, by rising time. They depend on nothing but the seed.
//
// Faults overlap, also on one target: its process, its links and its disk each have one at a time. The cluster loses one node at a time.
func Schedule(seed uint64) iter.Seq[Fault] {
	return func(yield func(Fault) bool) {
		random, targets := rand.New(rand.NewPCG(seed, 0)), Targets()
		busyUntil := map[string]time.Duration{}
		for at := time.Duration(0); ; at += between(random, 0, 2*meanGap) {
			f := draw(random, targets, at)
			for !f.isPossible() || !f.reserve(busyUntil) {
				f = draw(random, targets, at)
			}
			if !yield(f) {
				return
			}
		}
	}
}

func between(random *rand.Rand, least, most time.Duration) time.Duration {
	return (least + time.Duration(random.Int64N(int64(most-least)))).Truncate(time.Millisecond)
}

func draw(random *rand.Rand, targets []Target, at time.Duration) Fault {
	kind, class := drawKind(random)
	targets = slices.DeleteFunc(slices.Clone(targets), func(t Target) bool { return t.Class != class })
	f := Fault{At: at, Kind: kind, Target: targets[random.IntN(len(targets))]}
	f.Length = between(random, 30*time.Millisecond, 600*time.Millisecond)
	if random.IntN(8) == 0 {
		f.Length = between(random, leastLong, 6*time.Second) // some outlast a worker's patience with an orchestrator
	}
	switch kind {
	case Partition:
		f.Silent = random.IntN(2) == 0
	case SlowLink:
		f.Delay, f.BytesPerSecond = between(random, 5*time.Millisecond, 120*time.Millisecond), 128<<10<<random.IntN(5)
	case FullDisk:
		f.Length += 500 * time.Millisecond // so that something is written meanwhile
	case Upgrade:
		f.Length, f.Release = 0, 1-int(at/rollout)%2
	}
	return f
}

func drawKind(random *rand.Rand) (Kind, Class) {
	const mostOdds = 100
	for {
		class, i := Classes()[random.IntN(len(Classes()))], random.IntN(len(Kinds()))
		if random.IntN(mostOdds) < odds(class)[i] {
			return Kinds()[i], class
		}
	}
}

func (f Fault) isPossible() bool {
	if f.Kind == FullDisk && f.Target.Class == Worker {
		return f.Target.HasEngine()
	}
	return !f.Target.Stays || !f.endsProcess()
}

// endsProcess includes a broker's full disk, since NATS must be restarted after a write has failed.
func (f Fault) endsProcess() bool {
	return f.Kind == Kill || f.Kind == Upgrade || f.Kind == FullDisk && f.Target.Class == Broker
}

// costsNode reports whether the cluster may have to do without one of its nodes.
func (f Fault) costsNode() bool {
	return (f.Target.Class == Broker || f.Target.Class == Route) && (f.endsProcess() || f.IsLong() && f.Kind != SlowLink)
}

// reserve takes what the fault needs for itself, and reports whether that was free.
func (f Fault) reserve(busyUntil map[string]time.Duration) bool {
	what, end := "links", f.At+f.Length
	switch {
	case f.endsProcess():
		what, end = "process", end+startTime
	case f.Kind == Pause:
		what = "process"
	case f.Kind == FullDisk:
		what = "disk"
	}
	what += " of " + f.Target.Name
	if f.At < busyUntil[what] || f.costsNode() && f.At < busyUntil["cluster"] {
		return false
	}
	busyUntil[what] = end + 50*time.Millisecond // a fault ends a little late
	if f.costsNode() {
		busyUntil["cluster"] = end + electionTime
	}
	return true
}
