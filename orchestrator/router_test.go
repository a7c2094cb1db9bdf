package orchestrator

import (
	"log/slog"
	"testing"

	"github.com/sluice/sluice/internal/wire/protocol"
)

// membersOf indexes workers that have their replicas already.
func membersOf(workers []*worker) *members {
	m := newMembers()
	for _, w := range workers {
		m.add(w)
		for _, r := range w.replicas {
			m.joinPool(r)
		}
		if w.leadsRing() {
			m.leaders = append(m.leaders, w)
		}
	}
	return &m
}

func TestRouting(t *testing.T) {
	// on makes a worker of capacity 8 and concurrency 4, with so many jobs in each stage.
	on := func(name, host string, jobs int, stages ...string) *worker {
		w := &worker{Announcement: protocol.Announcement{Member: protocol.Member{Version: protocol.Version, Replica: name,
			Host: host}}}
		for _, stage := range stages {
			state := protocol.StageState{Stage: stage, Capacity: 8, Concurrency: 4, Weights: protocol.Weights{Fingerprint: "f"}}
			w.replicas = append(w.replicas, &replica{worker: w, bound: jobs, fingerprint: parseFingerprint("f"), StageState: state})
		}
		return w
	}
	// leads makes a worker the leader of a ring in some state.
	leads := func(w *worker, state string) *worker {
		for _, r := range w.replicas {
			r.Part, r.part = protocol.PartID(w.Replica), &partWorker{PartStatus: protocol.PartStatus{State: state}}
		}
		return w
	}
	fullRing := leads(on("a", "h", 0, "p", "d"), "")
	fullRing.replicas[1].bound = 8
	draining := on("b", "h", 0, "p", "d")
	draining.Draining = true
	for name, test := range map[string]struct {
		workers []*worker
		prefix  uint64 // the first worker has seen 1
		want    string
	}{
		"the least load":              {[]*worker{on("a", "h", 2, "p", "d"), on("b", "h", 1, "p", "d")}, 0, "bb"},
		"the prompt's start":          {[]*worker{on("a", "h", 2, "p", "d"), on("b", "h", 1, "p", "d")}, 1, "aa"},
		"but not at any load":         {[]*worker{on("a", "h", 3, "p", "d"), on("b", "h", 0, "p", "d")}, 1, "bb"},
		"the same process":            {[]*worker{on("a", "h", 3, "p", "d"), on("b", "h", 0, "d")}, 0, "aa"},
		"the same host":               {[]*worker{on("a", "h", 0, "p"), on("b", "far", 0, "d"), on("c", "h", 3, "d")}, 0, "ac"},
		"a free slot before the host": {[]*worker{on("a", "h", 4, "p", "d"), on("b", "far", 3, "d")}, 0, "ab"},
		"none that is draining":       {[]*worker{on("a", "h", 7, "p", "d"), draining}, 0, "aa"},
		"a ring like any worker":      {[]*worker{on("a", "h", 2, "p", "d"), leads(on("b", "h", 1, "p", "d"), "")}, 0, "bb"},
		"no ring that is broken":      {[]*worker{on("a", "h", 7, "p", "d"), leads(on("b", "h", 0, "p", "d"), "a gap")}, 0, "aa"},
		"no KV into a ring":           {[]*worker{on("a", "h", 0, "p"), leads(on("b", "h", 7, "p", "d"), "")}, 0, "bb"},
		"no KV out of a ring":         {[]*worker{fullRing, on("b", "h", 0, "d")}, 0, ""},
		"another ring that has room":  {[]*worker{fullRing, leads(on("b", "h", 7, "p", "d"), "")}, 0, "bb"},
		"none that is full":           {[]*worker{on("a", "h", 0, "p"), on("b", "h", 8, "d")}, 0, ""},
	} {
		rt := router{members: membersOf(test.workers), stages: []Stage{{Name: "p"}, {Name: "d"}}, prefixes: newPrefixes()}
		rt.prefixes.hear(test.workers[0], &protocol.PrefixNews{Whole: true, Added: protocol.Labels{1}})
		route, _ := rt.route(needs{stages: 2, prefixHashes: []prefixHash{{hash: test.prefix}}})
		got := ""
		for _, r := range route {
			got += r.worker.Replica
		}
		if got != test.want {
			t.Errorf("%s: the route is %q, want %q", name, got, test.want)
		}
	}
}

func TestAReplicaThatKnowsOnlyTheHeaderJoinsAnyWeightsWithIt(t *testing.T) {
	for fingerprint, pairs := range map[string]bool{"a": true, "a+1": true, "a+2": false, "a+": false, "b": false} {
		o := &Orchestrator{members: newMembers(), config: Config{Stages: []Stage{{Name: "p"}, {Name: "d"}}, Log: slog.New(slog.DiscardHandler)}}
		o.router = router{members: &o.members, stages: o.config.Stages, prefixes: newPrefixes()}
		for _, state := range []protocol.StageState{{Stage: "p", Weights: protocol.Weights{Fingerprint: fingerprint}},
			{Stage: "d", Weights: protocol.Weights{Fingerprint: "a+1"}}} {
			w := &worker{Announcement: protocol.Announcement{Member: protocol.Member{Version: protocol.Version}}}
			o.add(w)
			o.setStage(w, state)
		}
		route, outcome := o.router.route(needs{stages: 2})
		o.markUnpaired()
		if (outcome == routed) != pairs || o.workers[0].replicas[0].unpaired == pairs || pairs &&
			fullestFingerprint(route, "").String() != "a+1" {
			t.Errorf("%q: the outcome is %v", fingerprint, outcome)
		}
	}
}
