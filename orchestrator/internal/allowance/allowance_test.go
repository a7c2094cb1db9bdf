package allowance

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
)

func TestClaimsStayWithinTheAllowanceAndGiveItBack(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		a := New(memory.LeastAllowanceBytes / 2)
		claims := []*Claim{a.Claim(), a.Claim(), a.Claim(), a.Claim(), a.Claim()}
		for range rapid.IntRange(1, 60).Draw(t, "steps") {
			c, bytes := claims[rapid.IntRange(0, 4).Draw(t, "claim")], int64(1)<<rapid.IntRange(0, 24).Draw(t, "size")
			switch rapid.IntRange(0, 4).Draw(t, "step") {
			case 0:
				c.Release()
			case 1, 2:
				_ = c.Bring(bytes)
			default:
				_ = c.Produce(bytes)
			}
			var sum int64
			for _, c := range claims {
				sum += c.Bytes()
			}
			if used, limit := a.Bytes(); used != sum || used > limit {
				t.Fatalf("%d of %d bytes are used, and the claims have %d", used, limit, sum)
			}
		}
	})
}

// fill makes claims of one size until one is refused.
func fill(a *Allowance, grow func(*Claim, int64) *wire.Error, bytes int64) *wire.Error {
	for {
		if err := grow(a.Claim(), bytes); err != nil {
			return err
		}
	}
}

func TestLargeClaimsLeaveRoomForAChat(t *testing.T) {
	for _, grow := range []func(*Claim, int64) *wire.Error{(*Claim).Bring, (*Claim).Produce} {
		for bytes := int64(512 << 10); bytes <= 4<<20; bytes *= 2 {
			a := New(memory.LeastAllowanceBytes / 2)
			if err := fill(a, grow, bytes); !err.Retryable {
				t.Errorf("claims of %d bytes ended with %v", bytes, err)
			}
			if err := a.Claim().Bring(32 << 10); err != nil {
				t.Errorf("beside claims of %d bytes: %v", bytes, err)
			}
		}
	}
}

func TestNewRequestsLeaveRoomForAnswers(t *testing.T) {
	a := New(memory.LeastAllowanceBytes / 2)
	_ = fill(a, (*Claim).Bring, 1<<10)
	for i := range 32 {
		if err := a.Claim().Produce(32 << 10); err != nil {
			t.Fatalf("answer %d: %v", i, err)
		}
	}
}

func TestWhatCanNeverFitIsNotRetryable(t *testing.T) {
	if err := New(memory.LeastAllowanceBytes).Claim().Bring(memory.LeastAllowanceBytes); err == nil || err.Retryable {
		t.Errorf("got %v", err)
	}
}
