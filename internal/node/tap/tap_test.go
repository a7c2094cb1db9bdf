package tap

import (
	"bytes"
	"context"
	"errors"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

func connect(t *testing.T) *nats.Conn {
	server, err := broker.Start(broker.Config{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	conn, err := server.Connect("test")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}

// serve offers a worker that writes one text when a recording starts, and another when it stops.
func serve(t *testing.T, conn *nats.Conn, first, last string) (recording *atomic.Bool) {
	recording = new(atomic.Bool)
	s, err := Serve(conn, "p", func(out io.Writer) (func() error, error) {
		recording.Store(true)
		_, err := io.WriteString(out, first)
		return func() error {
			recording.Store(false)
			_, err := io.WriteString(out, last)
			return err
		}, err
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return recording
}

// record stops once a worker has started.
func record(conn *nats.Conn, meanwhile func()) (string, error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	var out bytes.Buffer
	_, err := Record(ctx, conn, "p", &out, func() { meanwhile(); cancel() })
	return out.String(), err
}

func TestMergesWorkersInWholeLines(t *testing.T) {
	conn, long := connect(t), strings.Repeat("x", 3*pieceBytes)
	a, b := serve(t, conn, "head\na1\na", "2\n"), serve(t, conn, "head\n", long+"\n")
	text, err := record(conn, func() {})
	lines := strings.Fields(text)
	if err != nil || len(lines) != 4 || lines[0] != "head" ||
		!slices.Equal(slices.Sorted(slices.Values(lines[1:])), []string{"a1", "a2", long}) {
		t.Errorf("got %.80q, %v", text, err)
	}
	if a.Load() || b.Load() {
		t.Error("a worker still records")
	}
}

func TestATraceDoesNotPileUpBeforeASlowLink(t *testing.T) {
	server, link := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"}), &brokertest.Link{UpBytesPerSecond: 5e6}
	worker, lines := brokertest.ConnectSlow(t, server, link), strings.Repeat("a line of routing\n", 100_000)
	serve(t, worker, "head\n"+lines, lines)
	if err := worker.Flush(); err != nil {
		t.Fatal(err)
	}
	text, err := record(brokertest.Connect(t, server), func() {})
	if err != nil || text != "head\n"+lines+lines || link.BacklogBytes() > 2*pieceBytes {
		t.Errorf("got %d bytes, with %d before the link, %v", len(text), link.BacklogBytes(), err)
	}
}

func TestALostPieceIsReported(t *testing.T) {
	server := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
	worker := brokertest.ConnectLossy(t, server,
		func(_ string, message []byte) bool { return bytes.Contains(message, []byte("head")) })
	serve(t, worker, "head\n", "")
	if err := worker.Flush(); err != nil {
		t.Fatal(err)
	}
	if _, err := record(brokertest.Connect(t, server), func() {}); !errors.Is(err, errLost) {
		t.Errorf("got %v", err)
	}
}

func TestRefusals(t *testing.T) {
	expect := func(err error, want string) {
		t.Helper()
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	conn := connect(t)
	_, err := record(conn, func() {})
	expect(err, "no worker")

	serve(t, conn, "head\n", strings.Repeat("x", maxBufferBytes+1))
	_, err = record(conn, func() {
		_, err := record(conn, func() {})
		expect(err, "another recording")
	})
	expect(err, "faster than it was fetched")

	conn = connect(t)
	serve(t, conn, "one\n", "")
	serve(t, conn, "another\n", "")
	_, err = record(conn, func() {})
	expect(err, "different models")
}
