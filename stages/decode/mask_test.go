package decode

import (
	"context"
	"errors"
	"slices"
	"testing"

	"golang.org/x/sync/semaphore"
)

// gatedMask is done when its gate gives it a result.
type gatedMask chan error

func (gatedMask) IsMaskReady() bool                   { return false }
func (g gatedMask) PrepareMask(context.Context) error { return <-g }

func TestTheEngineGoesOnWithoutALateMask(t *testing.T) {
	overlaps, failure := semaphore.NewWeighted(1), errors.New("cancelled")
	for _, c := range []struct {
		isLate bool
		err    error
		want   []float32
	}{{false, nil, nil}, {true, nil, []float32{1, 2}}, {false, failure, nil}, {true, failure, nil}} {
		gate := make(gatedMask)
		mask, other := &nextMask{answer: gate, overlaps: overlaps}, &nextMask{answer: gate, overlaps: overlaps}
		if !mask.begin(t.Context()) || other.begin(t.Context()) {
			t.Fatalf("%+v: there must be room for exactly one mask", c)
		}
		if !c.isLate {
			gate <- c.err
			<-mask.done
		}
		logits := []float32{1, 2}
		if isHeld := mask.holdIfLate(logits); isHeld != (c.isLate || c.err != nil) {
			t.Errorf("%+v: the logits are held: %v", c, isHeld)
		}
		clear(logits) // the engine reuses them
		if c.isLate {
			gate <- c.err
		}
		var used []float32
		if err := mask.finish(func(logits []float32) { used = logits }); !errors.Is(err, c.err) || !slices.Equal(used, c.want) {
			t.Errorf("%+v: got %v and %v", c, used, err)
		}
	}
	if !overlaps.TryAcquire(1) {
		t.Error("room was not released")
	}
}
