package transfer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"testing"

	"github.com/zeebo/xxh3"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/pace"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const pieceBytes = pace.MaxPieceBytes

func pair(t testing.TB, sending, receiving Config) (from, to *Endpoint) {
	server := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
	return New(brokertest.Connect(t, server), sending), New(brokertest.Connect(t, server), receiving)
}

// connect opens a transfer, and carries its offer as a frame would: after the sender's subscription.
func connect(t testing.TB, ctx context.Context, from, to *Endpoint) (*Writer, *Reader) {
	t.Helper()
	writer, offer, err := from.Open(ctx)
	if err = errors.Join(err, from.conn.Flush()); err != nil {
		t.Fatal(err)
	}
	reader, err := to.Accept(ctx, offer)
	if err != nil {
		t.Fatal(err)
	}
	return writer, reader
}

func send(writer *Writer, writeBytes int, sources ...[]byte) <-chan Timing {
	done := make(chan Timing, 1)
	go func() {
		for _, data := range sources {
			for part := range slices.Chunk(data, writeBytes) {
				_, _ = writer.Write(part) // Finish repeats an error, and the reader misses the end
			}
		}
		timing, _ := writer.Finish()
		writer.Close()
		done <- timing
	}()
	return done
}

func TestTransfer(t *testing.T) {
	data := make([]byte, (windowPieces+2)*pieceBytes+1)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	dir, shared := t.TempDir(), SHM
	if runtime.GOOS == "windows" {
		shared = NATS
	}
	for name, test := range map[string]struct {
		from, to  Config
		transport string
	}{
		"one host":           {Config{SegmentDir: dir}, Config{SegmentDir: dir}, shared},
		"two hosts":          {Config{SegmentDir: dir}, Config{SegmentDir: t.TempDir()}, NATS},
		"no room to share":   {Config{SegmentDir: filepath.Join(dir, "absent")}, Config{SegmentDir: dir}, NATS},
		"the receiver's say": {Config{SegmentDir: dir}, Config{NoSharedMemory: true}, NATS},
	} {
		from, to := pair(t, test.from, test.to)
		for _, size := range []int{0, 1, pieceBytes, len(data)} {
			writer, reader := connect(t, t.Context(), from, to)
			done := send(writer, 100_003, data[:size])
			got, err := io.ReadAll(reader)
			received, whole := reader.Timing()
			reader.Close()
			if err != nil || !whole || !bytes.Equal(got, data[:size]) {
				t.Fatalf("%s: got %d bytes of %d, %v", name, len(got), size, err)
			}
			for _, timing := range []Timing{<-done, received} {
				if timing.Transport != test.transport || timing.SizeBytes != int64(size) || timing.Busy < 0 || timing.Last.IsZero() {
					t.Errorf("%s, %d bytes: %+v", name, size, timing)
				}
			}
			if left, _ := os.ReadDir(dir); len(left) > 0 {
				t.Errorf("%s left %v", name, left)
			}
		}
	}
}

func TestTheSenderWaitsForTheReceiver(t *testing.T) {
	from, to := pair(t, Config{NoSharedMemory: true}, Config{})
	ctx, cancel := context.WithCancel(t.Context())
	writer, reader := connect(t, ctx, from, to)
	defer reader.Close()
	done := send(writer, pieceBytes, make([]byte, 3*windowPieces*pieceBytes))
	if _, err := reader.Read(make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	for pieces, blocked := writer.Activity(); pieces == 0 || !blocked; pieces, blocked = writer.Activity() {
		runtime.Gosched()
	}
	cancel()
	if sent := (<-done).SizeBytes; sent > sendingBytes {
		t.Errorf("%d bytes left while the receiver read none", sent)
	}
	if _, err := io.ReadAll(reader); !errors.Is(err, context.Canceled) {
		t.Errorf("a transfer that was cut off ended with %v", err)
	}
}

func TestDamageIsNoticed(t *testing.T) {
	body := []byte("abc")
	for name, h := range map[string]header{
		"a gap":         {seq: 1, size: 3, checksum: xxh3.Hash(body)},
		"changed bytes": {size: 3, checksum: xxh3.Hash([]byte("abd"))},
		"a wrong size":  {size: 4, checksum: xxh3.Hash(body)},
		"a huge size":   {size: 1 << 31},
		"no segment":    {size: 3, shared: true},
	} {
		_, to := pair(t, Config{}, Config{})
		reader, err := to.Accept(t.Context(), Offer{ID: "x", Transport: NATS})
		if err = errors.Join(err, reader.listen(reader.subject, reader.onPiece)); err != nil {
			t.Fatal(err)
		}
		message := append(make([]byte, headerBytes), body...)
		if h.shared {
			message = make([]byte, headerBytes+locationBytes)
		}
		h.put(message)
		_ = to.conn.Publish(reader.subject, message)
		if n, err := reader.Read(make([]byte, 8)); n != 0 || !errors.Is(err, ErrDamaged) {
			t.Errorf("%s: read %d bytes, %v", name, n, err)
		}
		reader.Close()
	}
}

func TestALoanHasOneOwner(t *testing.T) {
	e, released := New(nil, Config{}), 0
	loan := Loan{Value: "kv", Release: func() { released++ }}
	over, cancel := context.WithCancel(t.Context())
	cancel()

	taken := e.Lend(loan)
	got, ok := e.Take(taken)
	e.AwaitTaken(over, taken)
	if !ok || got.Value != "kv" || released != 0 {
		t.Errorf("took %v, %v, with %d releases", got, ok, released)
	}
	left := e.Lend(loan)
	e.AwaitTaken(over, left)
	if _, ok := e.Take(left); ok || released != 1 {
		t.Errorf("a settled loan was taken (%v), with %d releases", ok, released)
	}
}
