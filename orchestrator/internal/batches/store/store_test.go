package store

import (
	"bytes"
	"errors"
	"io"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/test/property"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func newStore(t *testing.T) *Store {
	s := New(brokertest.Connect(t, brokertest.Start(t, broker.Config{DataDir: t.TempDir()})), "")
	must(s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "sluice-queue"}))
	return s
}

func TestAFileIsWhatItsWritersHadFlushedWhenItWasNoted(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	must(s.Room(ctx))
	sizes := rapid.SampledFrom([]int{0, 1, 1, 7, 7, 300, pieceBytes - 1, pieceBytes, pieceBytes + 1})
	property.Check(t, func(t *rapid.T) {
		var content Content
		var want []byte
		for i := range byte(rapid.IntRange(0, 2).Draw(t, "writers")) {
			w, noted := s.Append(ctx, content), bytes.Repeat([]byte{i}, sizes.Draw(t, "noted"))
			must(w.Write(noted))
			content, want = must(w.Flush()), append(want, noted...)
			must(w.Write(bytes.Repeat([]byte("?"), sizes.Draw(t, "late"))))
			must(w.Flush())
			w.Abandon(content)
		}
		if got := must(io.ReadAll(s.Read(ctx, content))); !bytes.Equal(got, want) || content.SizeBytes() != int64(len(want)) {
			t.Fatalf("read %d bytes of %v, want %d", len(got), content, len(want))
		}
	})
}

func TestRecordsAreBoundedAndChangeOnlyAsTheyWereRead(t *testing.T) {
	s, ctx := newStore(t), t.Context()
	for _, key := range []string{"a.1", "a.2", "b.1"} {
		must(0, errors.Join(s.Admit(ctx, key[:2]+"*", 2), s.Put(ctx, key, 1, 0)))
	}
	if err := s.Admit(ctx, "a.*", 2); !errors.Is(err, ErrFull) {
		t.Errorf("a third record gave %v", err)
	}
	read := must(s.Get(ctx, "*.2"))
	must(0, s.Put(ctx, read.Key, 2, read.Revision))
	for _, revision := range []uint64{0, read.Revision} {
		if err := s.Put(ctx, "a.2", 3, revision); !errors.Is(err, ErrChanged) {
			t.Errorf("a write over revision %d gave %v", revision, err)
		}
	}
}

func TestAnotherFormatIsRefused(t *testing.T) {
	s := newStore(t)
	must(s.js.CreateStream(t.Context(), jetstream.StreamConfig{Name: "sluice-records", Metadata: map[string]string{versionKey: "2"}}))
	if _, err := s.Get(t.Context(), "a"); err == nil || errors.Is(err, ErrNotFound) {
		t.Errorf("got %v", err)
	}
}

func TestTheStreamsFitAServerWithLittleRoom(t *testing.T) {
	small := must(server.NewServer(&server.Options{DontListen: true, JetStream: true, StoreDir: t.TempDir(), JetStreamMaxStore: 100 << 20}))
	small.Start()
	t.Cleanup(small.Shutdown)
	conn := must(nats.Connect("", nats.InProcessServer(small)))
	t.Cleanup(conn.Close)
	s, ctx := New(conn, ""), t.Context()
	if _, err := s.Room(ctx); !errors.Is(err, jetstream.ErrStreamNotFound) {
		t.Errorf("before the queue has its room, got %v", err)
	}
	must(s.js.CreateStream(ctx, jetstream.StreamConfig{Name: "sluice-queue", MaxBytes: 10 << 20}))
	must(0, s.Admit(ctx, "*", 1))
	if got := must(s.Room(ctx)); got != 12<<20 {
		t.Errorf("got room for %d bytes, want three quarters of 16 MiB", got)
	}
}
