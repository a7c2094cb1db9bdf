package auto

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// toyLoader notes its calls.
type toyLoader struct {
	*Worker
	mu     sync.Mutex
	calls  []string
	loaded chan struct{} // if not nil, a load waits for it
	most   int           // if not zero, a load of more layers fails
}

func (h *toyLoader) note(call string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, call)
}

func (h *toyLoader) Fetch(_ context.Context, layers protocol.Range) error {
	h.note("fetch " + layers.String())
	return nil
}

func (h *toyLoader) Load(ctx context.Context, layers protocol.Range) error {
	h.note("load " + layers.String())
	if h.most > 0 && layers.End-layers.First > h.most {
		return errors.New("too many")
	}
	if h.loaded != nil {
		select {
		case <-h.loaded:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (h *toyLoader) Unload()    { h.note("unload") }
func (h *toyLoader) Err() error { return nil }

type rig struct {
	*testing.T
	server *broker.Server
	log    *slog.Logger
}

func newRig(t *testing.T) rig {
	t.Parallel()
	return rig{t, brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"}), slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func (r rig) divider(id string) (stop func()) {
	d, err := NewDivider(brokertest.Connect(r, r.server), "", r.log.With("divider", id), func(protocol.AutoStatus) {})
	if err != nil {
		r.Fatal(err)
	}
	d.id = id
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { d.Run(ctx) })
	r.Cleanup(running.Wait)
	return cancel
}

// worker starts one that holds so many of four layers.
func (r rig) worker(name, release string, layers int64, h *toyLoader) *toyLoader {
	self := protocol.AutoStatus{Member: protocol.Member{Replica: name}, Release: release, RejoinTimeout: time.Second}
	w, err := StartWorker(brokertest.Connect(r, r.server), "", self, h, r.log.With("worker", name))
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(w.Close)
	w.SetCapacity(*evenModel(4).capacity(1, 100*layers, 100*layers))
	h.Worker = w
	return h
}

func (r rig) await(h *toyLoader, calls, reason string) {
	r.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(time.Minute); ; <-ticker.C {
		h.mu.Lock()
		got := strings.Join(h.calls, ", ")
		h.mu.Unlock()
		if got == calls && h.Order().Reason == reason {
			return
		}
		if time.Now().After(deadline) {
			r.Fatalf("got %q and %q, want %q and %q", got, h.Order().Reason, calls, reason)
		}
	}
}

func (r rig) awaitStatus(h *toyLoader, isWanted func(protocol.AutoStatus) bool) {
	r.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(time.Minute); !isWanted(h.Status()); <-ticker.C {
		if time.Now().After(deadline) {
			r.Fatalf("the status is still %+v", h.Status())
		}
	}
}

func TestOldLayersGoLastAndAnotherDividerTakesOver(t *testing.T) {
	r := newRig(t)
	stopFirst := r.divider("1")
	r.divider("2")
	a := r.worker("a", "v1", 4, &toyLoader{})
	r.await(a, "load 0-3", "")
	b := r.worker("b", "v1", 4, &toyLoader{loaded: make(chan struct{})})
	r.await(a, "load 0-3, fetch 0-1", "dividing the layers: b is loading layers 2-3")
	stopFirst()
	close(b.loaded)
	r.await(a, "load 0-3, fetch 0-1, unload, load 0-1", "")
	r.await(b, "load 2-3", "")
}

func TestAShortageNamesAWorkerOfAnotherRelease(t *testing.T) {
	r := newRig(t)
	r.divider("1")
	r.worker("b", "v2", 2, &toyLoader{})
	r.await(r.worker("a", "v1", 3, &toyLoader{}), "",
		"too little memory: a can hold 3 of the 4 layers; start another worker with --layers auto, or raise --memory; b runs another release")
}

func TestAWorkerThatFailsAtOnceGetsFewerLayers(t *testing.T) {
	t.Parallel()
	for name, othersLayers := range map[string]int64{"its seat is taken": 4, "it keeps its seat": 2} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			r.divider("1")
			a := r.worker("a", "v1", 4, &toyLoader{most: 2})
			r.awaitStatus(a, func(s protocol.AutoStatus) bool { return s.Fault != "" })
			r.worker("b", "v1", othersLayers, &toyLoader{})
			r.awaitStatus(a, func(s protocol.AutoStatus) bool { return !s.Loaded.IsEmpty() })
			a.Close()
			if a.pause != 0 {
				t.Errorf("the next failure would double a pause of %v", a.pause)
			}
		})
	}
}
