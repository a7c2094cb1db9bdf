package split

import (
	"bytes"
	"encoding/json"
	"errors"
	"log/slog"
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/transfer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// waitLimit bounds every wait. Only a failing test ever uses it up.
const waitLimit = time.Minute

// toy is a part whose engine, in a follower, adds its name to each message and passes it on.
type toy struct {
	*Participant
	name    string
	refuse  atomic.Bool
	broken  atomic.Bool
	onBreak atomic.Pointer[func(error)]
	drop    atomic.Pointer[func(subject string) bool] // of the messages that the part publishes

	returned chan delivery // to a leader
	causes   chan error

	mu      sync.Mutex
	isFirst bool
	send    func([]byte)
}

type delivery struct {
	message []byte
	hop     metrics.Edge
}

func (e *toy) Join(members []*protocol.PartStatus, send func([]byte)) (Link, error) {
	if e.refuse.Load() {
		return nil, errors.New("too little memory")
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	e.isFirst, e.send = members[0].Replica == e.name, send
	return toyLink{e}, nil
}

func (e *toy) Detail() json.RawMessage   { return nil }
func (e *toy) Context() int              { return 1 }
func (e *toy) Snapshot() *metrics.Engine { return nil }

func (e *toy) Err() error {
	if e.broken.Load() {
		return errors.New("the GPU is gone")
	}
	return nil
}

func (e *toy) pass(message []byte) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.send(message)
}

func (e *toy) dropIf(drop func(subject string) bool) { e.drop.Store(&drop) }

type toyLink struct{ *toy }

func (l toyLink) Deliver(message []byte, hop metrics.Edge) error {
	if l.isFirst {
		l.returned <- delivery{message, hop}
	} else {
		l.pass(append(message, l.name...))
	}
	return nil
}

func (l toyLink) OnBreak(f func(error)) { l.onBreak.Store(&f) }

func (l toyLink) Close(cause error) {
	select {
	case l.causes <- cause:
	default:
	}
}

type rig struct {
	*testing.T
	server    *broker.Server
	transport transfer.Config
	skew      time.Duration // each part's clock is so far ahead of the one before
	started   int
	link      *brokertest.Link // of the next part to start, if it is slow
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	return &rig{T: t, server: brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"}),
		transport: transfer.Config{SegmentDir: t.TempDir()}}
}

func (r *rig) start(name string, first, last int) *toy {
	e := &toy{name: name, returned: make(chan delivery, 64), causes: make(chan error, 1)}
	conn := brokertest.ConnectLossy(r, r.server, func(subject string, _ []byte) bool {
		drop := e.drop.Load()
		return drop != nil && (*drop)(subject)
	})
	if r.link != nil {
		conn, r.link = brokertest.ConnectSlow(r, r.server, r.link), nil
	}
	r.started++
	var err error
	e.Participant, err = Start(conn, Config{
		Self: *part(name, first, last), Engine: e, Transport: r.transport,
		Clock: wire.NewClock(time.Duration(r.started) * r.skew),
		Log:   slog.New(slog.NewTextHandler(r.Output(), &slog.HandlerOptions{Level: slog.LevelDebug})).With("part", name),
	})
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(e.Close)
	return e
}

func (r *rig) eventually(what string, holds func() bool) {
	r.Helper()
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(waitLimit); !holds(); <-ticker.C {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (r *rig) awaitState(e *toy, state string) {
	r.Helper()
	r.eventually(e.name+" has the state "+state, func() bool { return e.Status().State == state })
}

func receive[T any](r *rig, from <-chan T) (value T) {
	r.Helper()
	select {
	case value = <-from:
	case <-time.After(waitLimit):
		r.Fatal("nothing came")
	}
	return value
}

// followers waits for a leader's ring to be whole, and returns the names that a message collects on its way round.
func (r *rig) followers(leader *toy) string {
	r.Helper()
	r.awaitState(leader, "")
	leader.pass(nil)
	return string(receive(r, leader.returned).message)
}

func (r *rig) wantFollowers(leader *toy, want string) {
	r.Helper()
	if got := r.followers(leader); got != want {
		r.Fatalf("the followers are %q, want %q", got, want)
	}
}

func (r *rig) wantEnd(e *toy, want error, mention string) {
	r.Helper()
	if cause := receive(r, e.causes); !errors.Is(cause, want) || !strings.Contains(cause.Error(), mention) {
		r.Fatalf("the ring of %s ended with %v, want %v and %q", e.name, cause, want, mention)
	}
}

func TestMessagesGoRoundInOrder(t *testing.T) {
	t.Parallel()
	data := make([]byte, 9<<20) // two windows
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	for _, way := range []string{transfer.SHM, transfer.NATS} {
		t.Run(way, func(t *testing.T) {
			r := newRig(t)
			r.transport.NoSharedMemory, r.skew = way == transfer.NATS, time.Hour
			if runtime.GOOS == "windows" {
				way = transfer.NATS
			}
			parts := []*toy{r.start("c", 4, 5), r.start("a", 0, 1), r.start("b", 2, 3)}
			leader := parts[1]
			r.wantFollowers(leader, "bc")

			// The middle ones end just before, at and just after the end of a piece, on one hop or another.
			sizes := []int{100, len(data), 1, 512<<10 - 22, 512<<10 - 20, 512<<10 - 5, 512 << 10, 0, 100}
			began := time.Now()
			for _, size := range sizes {
				leader.pass(slices.Clone(data[:size]))
			}
			for _, size := range sizes {
				got := receive(r, leader.returned)
				if !bytes.Equal(got.message, slices.Concat(data[:size], []byte("bc"))) {
					t.Fatalf("a message of %d bytes came back changed, with %d", size, len(got.message))
				}
				// The clocks are hours apart, and the error of the estimate is far below a minute.
				hop := got.hop
				if hop.Transport != way || hop.SizeBytes != int64(size+2) || hop.RxMS < 0 ||
					hop.TimeMS() > metrics.Milliseconds(time.Since(began)+time.Minute) {
					t.Errorf("a message of %d bytes has the hop %+v", size, hop)
				}
			}
			for _, p := range parts {
				p.Close()
			}
			if left, _ := os.ReadDir(r.transport.SegmentDir); len(left) > 0 {
				t.Errorf("the links left %v", left)
			}
		})
	}
}

func TestALongHopOnASlowLinkLeavesRoomForAnnouncements(t *testing.T) {
	r, link := newRig(t), &brokertest.Link{UpBytesPerSecond: 1_250_000}
	r.transport.NoSharedMemory, r.link = true, link
	leader := r.start("a", 0, 2)
	r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	leader.pass(make([]byte, 4<<20))
	if got := receive(r, leader.returned); len(got.message) != 4<<20+1 || len(leader.causes) > 0 || link.BacklogBytes() > 1<<20 {
		t.Errorf("%d bytes came back, %d waited for the link, and the ring ended %d times", len(got.message),
			link.BacklogBytes(), len(leader.causes))
	}
}

func TestEachFollowerHasOneLeader(t *testing.T) {
	r := newRig(t)
	leaders := []*toy{r.start("A", 0, 1), r.start("B", 0, 1), r.start("C", 0, 1)}
	for _, name := range []string{"m", "n", "o"} {
		r.start(name, 2, 3)
	}
	r.start("x", 4, 5)
	r.start("y", 4, 5)
	var whole []*toy
	r.eventually("two rings are whole, and a leader is spare", func() bool {
		whole = slices.DeleteFunc(slices.Clone(leaders), func(e *toy) bool { return e.Status().State != "" })
		return len(whole) == 2 && slices.ContainsFunc(leaders,
			func(e *toy) bool { return e.Status().State == protocol.PartSpare })
	})
	if one, other := r.followers(whole[0]), r.followers(whole[1]); len(one) != 2 || len(other) != 2 ||
		strings.ContainsAny(one, other) {
		t.Errorf("the rings have %q and %q", one, other)
	}
}

func TestAWholeRingHearsNoOtherPart(t *testing.T) {
	r := newRig(t)
	leader, follower := r.start("a", 0, 2), r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	r.awaitState(follower, "")
	spare := r.start("c", 3, 5)
	r.awaitState(spare, protocol.PartSpare)

	const heartbeats = 2000 // more than the ring sends in the time for which a test may wait
	heard := func(e *toy) uint64 {
		if err := e.conn.Flush(); err != nil {
			t.Fatal(err)
		}
		return e.conn.Stats().InMsgs
	}
	heard(leader)
	heard(follower)
	message, _ := json.Marshal(spare.Status())
	for range heartbeats {
		_ = spare.conn.Publish(spare.prefix.Parts(), message)
	}
	if outside, first, second := heard(spare), heard(leader), heard(follower); outside < heartbeats || max(first, second) >= heartbeats {
		t.Errorf("the spare got %d messages, and the parts of the ring %d and %d", outside, first, second)
	}
}

func TestASpareTakesTheDeadPartsPlace(t *testing.T) {
	r := newRig(t)
	leader, first := r.start("a", 0, 2), r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	spare := r.start("c", 3, 5)
	r.awaitState(spare, protocol.PartSpare)

	first.dropIf(func(string) bool { return true })
	r.wantEnd(leader, protocol.ErrPartLost, "b, with layers 3-5, fell silent")
	r.wantFollowers(leader, "c")

	first.drop.Store(nil) // it was only paused
	r.awaitState(first, protocol.PartSpare)
	spare.Close()
	r.wantEnd(leader, protocol.ErrPartLeft, "c was stopped")
	r.wantFollowers(leader, "b")
}

func TestFollowersOutliveTheirLeader(t *testing.T) {
	r := newRig(t)
	leader, follower := r.start("a", 0, 2), r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	leader.dropIf(func(string) bool { return true })
	r.wantEnd(follower, protocol.ErrPartLost, "a, with layers 0-2, fell silent")
	r.awaitState(follower, "layers 0-2 have no worker")
	r.wantFollowers(r.start("c", 0, 2), "b")
}

func TestAPartLivesWhileItsPiecesCome(t *testing.T) {
	r := newRig(t)
	leader, follower := r.start("a", 0, 2), r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	var unheard atomic.Int64
	follower.dropIf(func(subject string) bool { return strings.HasSuffix(subject, ".parts") && unheard.Add(1) > 0 })
	r.eventually("a silence that would be death has passed", func() bool {
		leader.pass(nil)
		receive(r, leader.returned)
		return unheard.Load() > int64(wire.PartSilence)+1
	})
	r.wantFollowers(leader, "b")
}

func TestALostMessageEndsTheRing(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		subject  string
		messages int
		mention  string
	}{
		"one before another": {".piece", 2, "is missing"},
		"the last":           {".piece", 1, "from b to a was lost"},
		"the credits":        {".credit", 20, "from a to b was lost"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			leader, follower := r.start("a", 0, 2), r.start("b", 3, 5)
			r.wantFollowers(leader, "b")
			var dropped atomic.Bool
			follower.dropIf(func(subject string) bool {
				return strings.HasSuffix(subject, test.subject) && (test.subject == ".credit" || !dropped.Swap(true))
			})
			for range test.messages {
				leader.pass([]byte("lost"))
			}
			r.wantEnd(leader, protocol.ErrLost, test.mention)
			follower.drop.Store(nil)
			for len(leader.returned) > 0 {
				<-leader.returned
			}
			r.wantFollowers(leader, "b")
		})
	}
}

func TestTheRingFormsAgainAfterAnOutage(t *testing.T) {
	r := newRig(t)
	leader := r.start("a", 0, 2)
	r.start("b", 3, 5)
	r.wantFollowers(leader, "b")
	r.server.Close()
	r.wantEnd(leader, protocol.ErrLost, "no connection to NATS")
	brokertest.Start(t, broker.Config{Listen: strings.TrimPrefix(leader.conn.Opts.Servers[0], "nats://")})
	r.wantFollowers(leader, "b")
}

func TestAnEnginesRefusalAndFailureReachTheLeader(t *testing.T) {
	r := newRig(t)
	follower := r.start("b", 3, 5)
	follower.refuse.Store(true)
	leader := r.start("a", 0, 2)
	r.awaitState(leader, "b cannot join the ring: too little memory")
	follower.refuse.Store(false)
	r.wantFollowers(leader, "b")

	(*follower.onBreak.Load())(errors.New("the disk failed"))
	r.wantEnd(leader, protocol.ErrPartLost, "the disk failed")
	r.wantFollowers(leader, "b")

	follower.broken.Store(true)
	r.wantEnd(leader, protocol.ErrPartLost, "b has failed")
	r.awaitState(follower, "the GPU is gone")
	r.awaitState(leader, "layers 3-5 have no worker: b, with layers 3-5, has failed: the GPU is gone")
	follower.broken.Store(false)
	r.wantFollowers(leader, "b")

	follower.broken.Store(true)
	r.wantEnd(leader, protocol.ErrPartLost, "b has failed")
	r.start("c", 3, 5)
	r.wantFollowers(leader, "c")
}

func TestDraining(t *testing.T) {
	t.Parallel()
	// begin returns a channel that is closed when a part of a busy ring has drained.
	begin := func(r *rig, leaving int) (leader *toy, drained chan struct{}) {
		parts := []*toy{r.start("a", 0, 2), r.start("b", 3, 5)}
		leader, drained = parts[0], make(chan struct{})
		r.wantFollowers(leader, "b")
		r.awaitState(parts[1], "") // a follower that has not heard that the ring is whole leaves at once
		leader.jobs.Store(1)
		go func() {
			parts[leaving].Drain(r.Context())
			close(drained)
		}()
		r.awaitState(leader, protocol.PartDraining)
		leader.pass(nil)
		receive(r, leader.returned)
		return leader, drained
	}
	t.Run("finishes the jobs", func(t *testing.T) {
		r := newRig(t)
		leader, drained := begin(r, 1)
		leader.jobs.Store(0)
		receive(r, drained)
		r.wantEnd(leader, protocol.ErrPartLeft, "drained")
		r.awaitState(leader, "layers 3-5 have no worker")
	})
	t.Run("makes way for a follower", func(t *testing.T) {
		r := newRig(t)
		leader, drained := begin(r, 1)
		r.start("c", 3, 5)
		receive(r, drained)
		r.wantFollowers(leader, "c")
	})
	t.Run("makes way for a leader", func(t *testing.T) {
		r := newRig(t)
		_, drained := begin(r, 0)
		r.wantFollowers(r.start("c", 0, 2), "b")
		receive(r, drained)
	})
}

func FuzzAnnouncement(f *testing.F) {
	const leader = `{"v":2,"id":"x","fingerprint":"f1","release":"v1","first":0,"end":3,"layers":6,`
	f.Add([]byte(leader + `"seat":{"ring":"r","members":["x","me"]}}`))
	f.Add([]byte(leader + `"seat":{"ring":"r","members":["y","me"]}}`))
	f.Add([]byte(`{"v":99,"id":"x","first":0,"end":3000000000,"layers":3000000000,"seat":7}`))
	f.Fuzz(func(t *testing.T, message []byte) {
		status, err := protocol.DecodePartStatus(message)
		if err != nil || status.ID == "me" {
			return
		}
		p := &Participant{self: *part("b", 3, 5), peers: map[protocol.PartID]*peer{status.ID: {PartStatus: status}}}
		p.self.ID = "me"
		if p.isValidClaim(&status) && !slices.Equal(status.Membership.Members, []protocol.PartID{status.ID, "me"}) {
			t.Errorf("a claim of %q is taken for valid", status.Membership.Members)
		}
		if stateOutsideRing(&p.self, p.others()) == "" {
			t.Error("a part that is alone serves")
		}
	})
}
