package orchestrator

import (
	"fmt"
	"testing"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// largeFleet returns a router for the stages p and d, whose workers have both, with 4 of their 8 slots running at once.
// adapt may change each stage's state, and returns how many jobs it has.
func largeFleet(workers int, adapt func(number int, w *worker, state *protocol.StageState) (jobs int)) *router {
	rt := &router{members: new(newMembers()), stages: []Stage{{Name: "p"}, {Name: "d"}}, prefixes: newPrefixes()}
	for i := range workers {
		name := fmt.Sprint("w", i)
		w := &worker{Announcement: protocol.Announcement{Inbox: name, MemoryBytes: 1 << 30,
			Member: protocol.Member{Version: protocol.Version, Replica: name, Host: fmt.Sprint("h", i/2)}}}
		rt.add(w)
		for _, stage := range rt.stages {
			state := protocol.StageState{Stage: stage.Name, Capacity: 8, Concurrency: 4, Ranked: true, Weights: protocol.Weights{Fingerprint: "f"}}
			jobs := adapt(i, w, &state)
			r := rt.setStage(w, state)
			r.bound, r.part = jobs, &partWorker{}
			r.requests.add(&request{}, jobs)
		}
	}
	return rt
}

type fleetShape = func(number int, w *worker, state *protocol.StageState) (jobs int)

// allBut gives one worker so many jobs, and each other that many.
func allBut(one, itsJobs, othersJobs int) fleetShape {
	return func(number int, _ *worker, _ *protocol.StageState) int {
		if number == one {
			return itsJobs
		}
		return othersJobs
	}
}

func inRings(shape fleetShape) fleetShape {
	return func(number int, w *worker, state *protocol.StageState) int {
		state.Part = protocol.PartID(w.Inbox)
		return shape(number, w, state)
	}
}

func TestASampleMissesNoWorkerThatMatters(t *testing.T) {
	const holder = 700
	// The holder of the prefix may not decode.
	prefillsOnly := func(number int, _ *worker, state *protocol.StageState) int {
		if number == holder && state.Stage == "d" {
			return 8
		}
		return 0
	}
	for name, test := range map[string]struct {
		shape     fleetShape
		hasPrefix bool
		want      string
	}{
		"the only one with room":   {allBut(123, 7, 8), false, "w123 w123"},
		"the holder of the prefix": {allBut(holder, 2, 0), true, "w700 w700"},
		"another on the same host": {prefillsOnly, true, "w700 w701"},
		"the only ring with room":  {inRings(allBut(123, 7, 8)), false, "w123 w123"},
		"the ring with the prefix": {inRings(allBut(holder, 2, 0)), true, "w700 w700"},
		"none, if all are full":    {allBut(0, 8, 8), false, "no room"},
		"no ring, if all are full": {inRings(allBut(0, 8, 8)), false, "no room"},
	} {
		rt, n := largeFleet(1000, test.shape), needs{stages: 2}
		if test.hasPrefix {
			n.prefixHashes = []prefixHash{{hash: 1}}
			rt.prefixes.hear(rt.workers[holder], &protocol.PrefixNews{Whole: true, Added: []uint64{1}})
		}
		for range 20 { // each starts elsewhere
			route, outcome := rt.route(n)
			got := "no room"
			if outcome != noRoom {
				got = fmt.Sprint(route[0].worker.Replica, " ", route[1].worker.Replica)
			}
			if got != test.want {
				t.Fatalf("%s: the route is %q, want %q", name, got, test.want)
			}
		}
	}
}

func TestABusyFleetOf256LeavesNoSlotIdle(t *testing.T) {
	rt := largeFleet(256, allBut(123, 3, 4))
	for range 20 {
		if route, _ := rt.route(needs{stages: 2}); route[0].worker.Replica != "w123" {
			t.Fatalf("the job waits on %s", route[0].worker.Replica)
		}
	}
}

func TestSamplesSpreadJobsEvenly(t *testing.T) {
	rt := largeFleet(1000, allBut(0, 0, 0))
	for range 2000 {
		route, _ := rt.route(needs{stages: 2})
		route[0].bound++
	}
	// A random choice would leave 135 without a job, and give some 7.
	idle, most := 0, 0
	for _, w := range rt.workers {
		most = max(most, w.replicas[0].bound)
		if w.replicas[0].bound == 0 {
			idle++
		}
	}
	if idle > 20 || most > 4 {
		t.Errorf("%d workers have no job, and one has %d", idle, most)
	}
}

func TestAWorkerThatLeavesIsInNoIndex(t *testing.T) {
	rt := largeFleet(3, inRings(allBut(0, 0, 0)))
	rt.setStage(rt.workers[0], protocol.StageState{Stage: "p", Weights: protocol.Weights{Model: "another"}})
	for len(rt.workers) > 0 {
		rt.remove(rt.workers[0])
	}
	if len(rt.byInbox)+len(rt.byName)+len(rt.byHost)+len(rt.byRing)+len(rt.pools)+len(rt.leaders) > 0 {
		t.Errorf("this is left: %+v", *rt.members)
	}
}

// BenchmarkRoute routes one job. A full fleet is the worst case, since it is searched to its end, and then again for a job to pause.
func BenchmarkRoute(b *testing.B) {
	for _, fleet := range []struct {
		name  string
		shape fleetShape
	}{
		{"idle", allBut(0, 0, 0)}, {"busy", allBut(0, 5, 5)}, {"full", allBut(0, 8, 8)},
		{"idle-rings", inRings(allBut(0, 0, 0))}, {"busy-rings", inRings(allBut(0, 5, 5))}, {"full-rings", inRings(allBut(0, 8, 8))},
	} {
		for _, workers := range []int{10, 1000, 10_000} {
			b.Run(fmt.Sprint(fleet.name, "/workers=", workers), func(b *testing.B) {
				rt, j := largeFleet(workers, fleet.shape), &job{needs: needs{stages: 2, request: &request{number: 1}}}
				for b.Loop() {
					rt.routeJob(j)
				}
			})
		}
	}
}
