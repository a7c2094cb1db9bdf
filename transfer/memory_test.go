package transfer

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/pace"
)

func eachTransport(t *testing.T, test func(*testing.T, Config)) {
	for _, way := range []string{NATS, SHM} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			test(t, Config{NoSharedMemory: way == NATS, SegmentDir: t.TempDir()})
		})
	}
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (e *Endpoint) written() int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.writtenBytes
}

func TestTransfersThatAreNotReadShareTheMemoryAndBlockNobody(t *testing.T) {
	const transfers, senderCount = 120, 4
	data := make([]byte, 5<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	eachTransport(t, func(t *testing.T, config Config) {
		server := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
		to := New(brokertest.Connect(t, server), config)
		var senders []*Endpoint
		for range senderCount {
			senders = append(senders, New(brokertest.Connect(t, server), config))
		}
		ctx, cancel := context.WithCancel(t.Context())
		var readers []*Reader
		var ends []<-chan Timing
		for i := range transfers {
			writer, reader := connect(t, ctx, senders[i%senderCount], to)
			// The short ones could end unread, and so leave their bytes with the receiver.
			done := send(writer, 100_003, data[:[]int{len(data), 300_000, 300_000}[i%3]])
			if _, err := reader.Read(make([]byte, 1)); err != nil {
				t.Fatal(err)
			}
			eventually(t, "the writer is held up or done", func() bool {
				_, blocked := writer.Activity()
				return blocked || len(done) > 0
			})
			readers, ends = append(readers, reader), append(ends, done)
		}

		writer, reader := connect(t, ctx, senders[0], to)
		done := send(writer, 100_003, data[:1<<20])
		got, err := io.ReadAll(reader)
		<-done
		if err != nil || !bytes.Equal(got, data[:1<<20]) {
			t.Errorf("beside them, a transfer got %d bytes, %v", len(got), err)
		}
		// A sender's word of the room is a moment old, so the receiver's limit is not exact.
		const floorBytes = transfers * (pace.MinPieceBytes + headerBytes)
		if held := to.room.Add(0); held > 2*receivingBytes+floorBytes {
			t.Errorf("the receiver holds %d bytes", held)
		}
		for _, from := range senders {
			if held := from.written(); held > sendingBytes+floorBytes/senderCount {
				t.Errorf("a sender holds %d bytes", held)
			}
		}

		cancel()
		for i, reader := range readers {
			reader.Close()
			<-ends[i]
		}
		for _, e := range append(senders, to) {
			if e.written() != 0 || e.room.Add(0) != 0 {
				t.Errorf("%d bytes stay charged for sending, and %d for receiving", e.written(), e.room.Add(0))
			}
		}
	})
}

// Prefill is such a writer while it computes, and decode goes on for long after it has read.
func TestATransferAtRestHoldsNoMemory(t *testing.T) {
	eachTransport(t, func(t *testing.T, config Config) {
		from, to := pair(t, config, config)
		writer, reader := connect(t, t.Context(), from, to)
		defer writer.Close()
		defer reader.Close()
		read := make(chan error)
		go func() {
			_, err := io.ReadFull(reader, make([]byte, 1_000_000))
			read <- err
		}()
		if _, err := writer.Write(make([]byte, 1_000_000)); err != nil {
			t.Fatal(err)
		}
		eventually(t, "the idle writer holds nothing", func() bool { return from.written() == 0 })
		_, err := writer.Finish()
		if err = errors.Join(err, <-read); err != nil {
			t.Fatal(err)
		}
		if _, whole := reader.Timing(); !whole || reader.segment != nil || to.room.Add(0) != 0 {
			t.Errorf("after the last byte: whole %v, segment %v, %d bytes held", whole, reader.segment != nil, to.room.Add(0))
		}
	})
}

// Transfers that come and go make each other's rings and pieces change size.
func TestTransfersOfAnyRhythmArriveWhole(t *testing.T) {
	data := make([]byte, 3<<20)
	_, _ = rand.NewChaCha8([32]byte{1}).Read(data)
	eachTransport(t, func(t *testing.T, config Config) {
		from, to := pair(t, config, config)
		var group sync.WaitGroup
		for seed := range uint64(24) {
			random := rand.New(rand.NewPCG(seed, 0))
			want := data[random.IntN(len(data)):]
			writer, reader := connect(t, t.Context(), from, to)
			group.Go(func() {
				defer writer.Close()
				for left := want; len(left) > 0; {
					n, _ := writer.Write(left[:min(len(left), 1<<random.IntN(20))]) // Finish repeats an error
					left = left[n:]
					switch random.IntN(20) {
					case 0:
						_ = writer.Flush()
					case 1:
						_, _ = writer.Ask()
					case 2:
						time.Sleep(2 * lingerTime)
					}
					if n == 0 {
						break
					}
				}
				if _, err := writer.Finish(); err != nil {
					t.Errorf("seed %d: %v", seed, err)
				}
			})
			group.Go(func() {
				defer reader.Close()
				if got, err := io.ReadAll(reader); err != nil || !bytes.Equal(got, want) {
					t.Errorf("seed %d: got %d bytes of %d, %v", seed, len(got), len(want), err)
				}
			})
		}
		group.Wait()
	})
}

func FuzzHeader(f *testing.F) {
	for _, h := range []header{{size: 3}, {size: 3, shared: true, offset: maxRingBytes - 3},
		{size: 4, shared: true, offset: maxRingBytes - 3}} {
		message := make([]byte, headerBytes+locationBytes)
		h.put(message)
		f.Add(message)
	}
	s := &segment{memory: make([]byte, segmentBytes)}
	f.Fuzz(func(t *testing.T, message []byte) {
		if h, ok := parseHeader(message); ok && len(s.at(int(h.offset), int(h.size))) > pace.MaxPieceBytes {
			t.Errorf("accepted %+v", h)
		}
	})
}
