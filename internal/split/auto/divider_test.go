package auto

import (
	"context"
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

// toyHolder notes its calls.
type toyHolder struct {
	*Worker
	mu     sync.Mutex
	calls  []string
	loaded chan struct{} // if not nil, a load waits for it
}

func (h *toyHolder) note(call string) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.calls = append(h.calls, call)
}

func (h *toyHolder) Fetch(_ context.Context, layers protocol.Range) error {
	h.note("fetch " + layers.String())
	return nil
}

func (h *toyHolder) Load(ctx context.Context, layers protocol.Range) error {
	h.note("load " + layers.String())
	if h.loaded != nil {
		select {
		case <-h.loaded:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

func (h *toyHolder) Unload()    { h.note("unload") }
func (h *toyHolder) Err() error { return nil }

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
func (r rig) worker(name, release string, layers int64, h *toyHolder) *toyHolder {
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

func (r rig) await(h *toyHolder, calls, reason string) {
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

func TestOldLayersGoLastAndAnotherDividerTakesOver(t *testing.T) {
	r := newRig(t)
	stopFirst := r.divider("1")
	r.divider("2")
	a := r.worker("a", "v1", 4, &toyHolder{})
	r.await(a, "load 0-3", "")
	b := r.worker("b", "v1", 4, &toyHolder{loaded: make(chan struct{})})
	r.await(a, "load 0-3, fetch 0-1", "dividing the layers: b is loading layers 2-3")
	stopFirst()
	close(b.loaded)
	r.await(a, "load 0-3, fetch 0-1, unload, load 0-1", "")
	r.await(b, "load 2-3", "")
}

func TestAShortageNamesAWorkerOfAnotherRelease(t *testing.T) {
	r := newRig(t)
	r.divider("1")
	r.worker("b", "v2", 2, &toyHolder{})
	r.await(r.worker("a", "v1", 3, &toyHolder{}), "",
		"too little memory: a can hold 3 of the 4 layers; start another worker with --layers auto, or raise --memory; b runs another release")
}
