package auto

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
)

const rejoinTimeout = 30 * time.Second

// fleet plays the workers, and one orchestrator for each side of a partition, a beat at a time.
type fleet struct {
	rapid.TB
	model   toyModel
	pools   []*pool
	workers map[string]*simulated
	runs    int
}

type simulated struct {
	protocol.AutoStatus
	side          int // -1 while nobody hears it
	loads         int
	diesEach      bool // time that it loads
	isDownloading bool
}

func newFleet(t rapid.TB, layers int) *fleet {
	f := &fleet{TB: t, model: evenModel(layers), workers: map[string]*simulated{}}
	f.restartOrchestrator()
	return f
}

func (f *fleet) restartOrchestrator() { f.pools = []*pool{newPool(slog.New(slog.DiscardHandler))} }

// start runs a worker that holds so many layers, in place of any of that name.
func (f *fleet) start(name string, speed, layers int64) *simulated {
	f.runs++
	w := &simulated{AutoStatus: protocol.AutoStatus{
		ID: protocol.PartID(fmt.Sprint("run", f.runs)), RejoinTimeout: rejoinTimeout, Capacity: f.model.capacity(speed, 100*layers, 100*layers),
	}}
	w.Version, w.Replica, w.Host = protocol.Version, name, "host-"+name
	f.workers[name] = w
	return w
}

func (f *fleet) run(d time.Duration) {
	for range wire.BeatsIn(d) {
		for side, p := range f.pools {
			for _, w := range f.workers {
				if w.side != side {
					continue
				}
				if err := p.hear(w.AutoStatus); err != nil {
					f.Fatal(err)
				}
			}
			p.beat()
			p.decide()
			f.deliver(side, p.orders())
		}
		f.work()
	}
}

func (f *fleet) deliver(side int, orders map[protocol.PartID]protocol.Order) {
	for _, w := range f.workers {
		order, isOrdered := orders[w.ID]
		if !isOrdered || w.side != side || w.Order.Division.IsNewerThan(order.Division) {
			continue
		}
		message, _ := json.Marshal(order)
		if _, err := protocol.DecodeOrder(message); err != nil {
			f.Fatalf("%s: %v", message, err)
		}
		w.Order = order
	}
}

// work takes each worker one step toward its order, as a Worker does.
func (f *fleet) work() {
	for name, w := range f.workers {
		layers := w.Order.Division.LayersOf(w.ID)
		switch {
		case w.Fault != "" || w.isDownloading:
			continue
		case layers == w.Loaded || !layers.IsEmpty() && !w.Loaded.IsEmpty() && (w.Prepared != layers || w.Order.KeepsOld):
		case w.diesEach:
			delete(f.workers, name)
		default:
			w.Loaded = layers
			w.loads++
		}
		w.Prepared = layers
	}
}

// want takes each worker's name, its layers and how often they changed.
func (f *fleet) want(want string) {
	f.Helper()
	var got []string
	for _, name := range slices.Sorted(maps.Keys(f.workers)) {
		w := f.workers[name]
		got = append(got, fmt.Sprint(name, " ", map[bool]string{true: "none", false: w.Loaded.String()}[w.Loaded.IsEmpty()], " x", w.loads))
	}
	if got := strings.Join(got, ", "); got != want {
		f.Fatalf("got %s, want %s", got, want)
	}
}

func (f *fleet) wantReason(name, want string) {
	f.Helper()
	if got := f.workers[name].Order.Reason; got != want {
		f.Fatalf("%s has the reason %q, want %q", name, got, want)
	}
}

// three returns a ring of three workers, of which each could hold half of the model.
func three(t *testing.T) *fleet {
	f := newFleet(t, 12)
	for _, name := range []string{"a", "b", "c"} {
		f.start(name, 100, 6)
		f.run(4 * time.Second)
	}
	f.wantReason("a", "dividing the layers: waiting for more workers")
	f.run(4 * time.Second)
	f.want("a 0-3 x1, b 4-7 x1, c 8-11 x1")
	f.wantReason("a", "")
	return f
}

func TestAPauseChangesNothing(t *testing.T) {
	f := three(t)
	for range 3 { // each has the whole time
		f.workers["b"].side = -1
		f.run(rejoinTimeout - time.Second)
		f.wantReason("a", "dividing the layers: waiting up to 30s for b, which had layers 4-7")
		f.workers["b"].side = 0
		f.run(time.Second)
	}
	f.run(time.Minute)
	f.want("a 0-3 x1, b 4-7 x1, c 8-11 x1")
	f.wantReason("a", "")
}

func TestRestartsGetTheirLayersBack(t *testing.T) {
	for _, pause := range []time.Duration{0, time.Second, 20 * time.Second} {
		f := three(t)
		delete(f.workers, "a")
		delete(f.workers, "b")
		f.run(pause)
		f.start("b", 115, 6) // speeds never measure the same
		f.start("z", 90, 6).Host = "host-a"
		f.run(time.Minute)
		f.want("b 4-7 x1, c 8-11 x1, z 0-3 x1")
	}
}

func TestWhoLeavesForGoodIsReplacedAndMayReturn(t *testing.T) {
	f := three(t)
	delete(f.workers, "a")
	f.run(rejoinTimeout + 5*time.Second)
	f.want("b 0-5 x2, c 6-11 x2")
	f.start("a", 100, 6)
	f.run(time.Minute)
	f.want("a 0-3 x1, b 4-7 x3, c 8-11 x3")

	f.workers["b"].side = -1 // a pause that is too long
	f.run(time.Minute)
	f.workers["b"].side = 0
	f.run(time.Minute)
	f.want("a 0-3 x3, b 4-7 x3, c 8-11 x5")
}

func TestTooLittleMemoryIsNamedAndMended(t *testing.T) {
	const advice = " layers; start another worker with --layers auto, or raise --memory"
	f := newFleet(t, 12)
	f.start("a", 100, 5)
	f.start("b", 100, 4)
	f.run(time.Minute)
	f.wantReason("b", "too little memory: a, b can hold 9 of the 12"+advice)
	f.start("c", 100, 3)
	f.run(3 * time.Second)
	f.wantReason("b", "dividing the layers: waiting for more workers")
	f.run(time.Minute)
	f.want("a 0-4 x1, b 5-8 x1, c 9-11 x1")
	delete(f.workers, "a")
	f.run(time.Minute)
	f.wantReason("b", "too little memory: b, c can hold 7 of the 12"+advice)
	f.workers["b"].Capacity = f.model.capacity(100, 900, 900) // a resize
	f.run(time.Minute)
	f.want("b 0-8 x2, c 9-11 x1")
	f.wantReason("b", "")
}

func TestASpareTakesASeatAtOnce(t *testing.T) {
	f := newFleet(t, 2)
	f.start("a", 100, 1)
	f.start("b", 100, 1)
	f.run(time.Minute)
	f.start("c", 100, 1)
	f.run(time.Minute)
	f.wantReason("c", protocol.PartSpare)
	f.workers["a"].Draining = true
	f.run(time.Second)
	f.want("a 0-0 x1, b 1-1 x1, c 0-0 x1")
}

func TestAWorkerThatDiesAtEachLoadIsGivenUp(t *testing.T) {
	f := three(t)
	for range 4 {
		f.start("b", 100, 6).diesEach = true
		f.run(8 * time.Second)
	}
	f.run(3 * time.Second)
	f.want("a 0-5 x2, c 6-11 x2")
}

func TestTheOldRingServesWhileANewWorkerDownloads(t *testing.T) {
	f := three(t)
	f.start("d", 100, 6).isDownloading = true
	f.run(10 * time.Minute)
	f.wantReason("a", "dividing the layers: d is loading layers 9-11")
	delete(f.workers, "d")
	f.run(time.Minute)
	f.want("a 0-3 x1, b 4-7 x1, c 8-11 x1")
	f.wantReason("a", "")
	f.start("d", 100, 6)
	f.run(time.Minute)
	f.want("a 0-2 x2, b 3-5 x2, c 6-8 x2, d 9-11 x1")
}

func TestAFaultCountsAsALoss(t *testing.T) {
	f := three(t)
	f.workers["c"].Fault, f.workers["c"].Loaded = "the disk is full", protocol.Range{}
	f.run(time.Minute)
	f.want("a 0-5 x2, b 6-11 x2, c none x1")
	if seats := f.workers["c"].Order.Division.Seats; len(seats) > 0 {
		t.Errorf("c still has the order for %v", seats)
	}
}

func TestANewOrchestratorChangesNothing(t *testing.T) {
	f := three(t)
	f.restartOrchestrator()
	f.workers["b"].side = -1 // it is heard last
	f.run(time.Second)
	f.workers["b"].side = 0
	f.run(time.Minute)
	f.want("a 0-3 x1, b 4-7 x1, c 8-11 x1")
}

func TestAPartitionHeals(t *testing.T) {
	f := newFleet(t, 12)
	for _, name := range []string{"a", "b", "c", "d"} {
		f.start(name, 100, 6)
	}
	f.run(time.Minute)
	f.pools, f.workers["b"].side, f.workers["d"].side = append(f.pools, newPool(slog.New(slog.DiscardHandler))), 1, 1
	f.run(time.Minute)
	f.want("a 0-5 x2, b 0-5 x2, c 6-11 x2, d 6-11 x2")
	f.pools, f.workers["b"].side, f.workers["d"].side = f.pools[:1], 0, 0
	f.run(time.Minute)
	if sizes := f.ringSizes(); !slices.Equal(sizes, []int{4}) {
		t.Errorf("the rings have %v workers", sizes)
	}
}

// ringSizes fails unless each ring that claims to be whole has every layer once, in a worker that can hold it.
func (f *fleet) ringSizes() (sizes []int) {
	rings := map[string][]*simulated{}
	for _, w := range f.workers {
		if w.Order.Reason == "" {
			rings[w.Order.Division.Group] = append(rings[w.Order.Division.Group], w)
		}
	}
	for _, members := range rings {
		slices.SortFunc(members, func(a, b *simulated) int { return a.Loaded.First - b.Loaded.First })
		end := 0
		for _, w := range members {
			if w.Loaded.IsEmpty() || w.Loaded.First != end || w.Loaded.End > w.Capacity.Starts[end] {
				f.Fatalf("%s has layers %s, after %d others", w.Replica, w.Loaded, end)
			}
			end = w.Loaded.End
		}
		if end != len(f.model) {
			f.Fatalf("a ring has %d layers", end)
		}
		sizes = append(sizes, len(members))
	}
	return slices.Sorted(slices.Values(sizes))
}

func TestManyWorkersFormSeveralRings(t *testing.T) {
	for _, test := range []struct {
		layers, workers int
		each            int64
		want            []int
	}{{20, 37, 4, []int{5, 16, 16}}, {20, 19, 4, []int{16}}, {3, 8, 1, []int{3, 3}}, {3, 4, 3, []int{1, 3}}} {
		f := newFleet(t, test.layers)
		for i := range test.workers {
			f.start(fmt.Sprint("w", i), 100, test.each)
		}
		f.run(20 * time.Second)
		if sizes := f.ringSizes(); !slices.Equal(sizes, test.want) {
			t.Errorf("%d workers for %d layers form rings of %v, want %v", test.workers, test.layers, sizes, test.want)
		}
	}
}

// TestAnyHistoryComesToRest also demands a ring whenever the workers have the memory for one.
func TestAnyHistoryComesToRest(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		f := newFleet(t, rapid.IntRange(1, 8).Draw(t, "layers"))
		f.pools = append(f.pools, newPool(slog.New(slog.DiscardHandler)))
		for range rapid.IntRange(1, 25).Draw(t, "events") {
			name := rapid.SampledFrom(strings.Fields("a b c d e f g")).Draw(t, "name")
			switch w, event := f.workers[name], rapid.IntRange(0, 5).Draw(t, "event"); {
			case w == nil || event == 0:
				f.start(name, rapid.Int64Range(1, 30).Draw(t, "speed"), rapid.Int64Range(0, 6).Draw(t, "memory"))
			case event == 1:
				delete(f.workers, name)
			case event == 2:
				f.pools[0] = newPool(slog.New(slog.DiscardHandler))
			default:
				w.side = event - 4
			}
			f.run(rapid.SampledFrom([]time.Duration{0, time.Second, 8 * time.Second, 40 * time.Second}).Draw(t, "pause"))
		}
		var room int64
		for _, w := range f.workers {
			w.side, room = 0, room+w.Capacity.MemoryBytes/100
		}
		f.pools = f.pools[:1]
		f.run(time.Minute)
		if sizes := f.ringSizes(); (len(sizes) > 0) != (room >= int64(len(f.model))) {
			t.Fatalf("room for %d layers gives rings of %v", room, sizes)
		}
		epoch := f.pools[0].epoch
		f.run(time.Minute)
		if orders := f.pools[0].orders(); f.pools[0].epoch != epoch || len(orders) > 0 {
			t.Fatalf("the epoch went from %d to %d, and the orders are %v", epoch, f.pools[0].epoch, orders)
		}
		for _, w := range f.workers {
			if protocol.IsDividing(w.Order.Reason) {
				t.Fatalf("%s is still %s", w.Replica, w.Order.Reason)
			}
		}
	})
}

func FuzzHeartbeat(f *testing.F) {
	seed := newFleet(f, 3)
	seed.start("a", 1, 2)
	seed.start("b", 1, 2)
	seed.run(time.Minute)
	message, _ := json.Marshal(seed.workers["a"].AutoStatus)
	f.Add(message)
	f.Add([]byte(strings.Replace(string(message), `"end":3`, `"end":3000000`, 1)))
	f.Fuzz(func(t *testing.T, message []byte) {
		status, err := protocol.DecodeAutoStatus(message)
		if err != nil {
			return
		}
		others := newFleet(t, 3)
		others.start("c", 1, 3)
		others.run(time.Second)
		for range 20 {
			_ = others.pools[0].hear(status) // it may have other layers
			others.run(time.Second)
		}
		if status.ID != others.workers["c"].ID && others.workers["c"].Order.Reason == "" && others.workers["c"].Loaded.IsEmpty() {
			t.Error("a worker has neither layers nor a reason")
		}
	})
}

// BenchmarkBeat is an orchestrator's work for one heartbeat of each worker, once their rings have formed.
func BenchmarkBeat(b *testing.B) {
	for _, workers := range []int{64, maxWorkers} {
		b.Run(fmt.Sprint(workers, " workers"), func(b *testing.B) {
			f := newFleet(b, 48)
			for i := range workers {
				f.start(fmt.Sprint("worker-", i), 100, 4)
			}
			f.run(time.Minute)
			if sizes := f.ringSizes(); len(sizes) != workers/protocol.MaxParts {
				b.Fatalf("the rings have %v workers", sizes)
			}
			var heartbeats [][]byte
			bytes, p := 0, f.pools[0]
			for _, w := range f.workers {
				status := w.AutoStatus
				if len(heartbeats)%capacityBeats != 0 {
					status.Capacity = nil
				}
				message, _ := json.Marshal(status)
				heartbeats, bytes = append(heartbeats, message), bytes+len(message)
			}
			for b.Loop() {
				for _, message := range heartbeats {
					status, _ := protocol.DecodeAutoStatus(message)
					_ = p.hear(status)
				}
				p.beat()
				p.decide()
				if orders := p.orders(); len(orders) > 0 {
					b.Fatal(orders)
				}
			}
			b.ReportMetric(float64(bytes/workers), "bytes/heartbeat")
		})
	}
}
