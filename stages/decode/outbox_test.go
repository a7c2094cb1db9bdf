package decode

import (
	"context"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/stages"
)

func TestAFullOutboxPausesUntilItIsEmptied(t *testing.T) {
	box, state := newOutbox(), make([]float32, maxWaitingHiddenBytes/4/8)
	for token := range int32(8) {
		if hasRoom := box.put(token, nil, state); hasRoom != (token < 7) {
			t.Fatalf("after state %d of 8, room: %v", token+1, hasRoom)
		}
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if box.awaitEmpty(ended) == nil {
		t.Error("a full outbox counts as empty")
	}
	var sent []int32
	drained := make(chan error)
	go func() {
		drained <- box.drain(func(chunk stages.Chunk) error {
			sent = append(sent, chunk.Tokens...)
			return protocol.CheckHidden(&chunk)
		})
	}()
	if err := box.awaitEmpty(t.Context()); err != nil || !box.put(8, nil, state) {
		t.Errorf("there is no room after the wait: %v", err)
	}
	box.close()
	if err := <-drained; err != nil || !slices.Equal(sent, []int32{0, 1, 2, 3, 4, 5, 6, 7, 8}) {
		t.Errorf("sent %v: %v", sent, err)
	}
}

func TestLogProbabilitiesFillAnOutbox(t *testing.T) {
	box, logprobs := newOutbox(), []stages.Logprob{{Top: make([]stages.Logprob, wire.MaxLogprobs)}}
	for box.put(0, logprobs, nil) {
		if outputs.SizeBytes(&box.waiting) >= maxWaitingBytes {
			t.Fatalf("there is room beside %d bytes", outputs.SizeBytes(&box.waiting))
		}
	}
	box.close()
	if err := box.drain(func(stages.Chunk) error { return nil }); err != nil || box.waitingBytes != 0 {
		t.Errorf("%d bytes count after sending: %v", box.waitingBytes, err)
	}
}
