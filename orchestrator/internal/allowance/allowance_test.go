package allowance

import (
	"cmp"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/test/property"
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
func fill(a *Allowance, grow func(*Claim, int64) *client.Error, bytes int64) *client.Error {
	for {
		if err := grow(a.Claim(), bytes); err != nil {
			return err
		}
	}
}

func TestLargeClaimsLeaveRoomForAChat(t *testing.T) {
	for _, grow := range []func(*Claim, int64) *client.Error{(*Claim).Bring, (*Claim).Produce} {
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

func TestAChatIsAdmittedBesideBytesThatCouldNotBeRefused(t *testing.T) {
	const limit = memory.LeastAllowanceBytes / 2
	a := New(limit)
	_ = fill(a, (*Claim).Bring, 700<<10)
	a.Claim().Adjust(limit / 2)
	connection, chat := a.Claim(), a.Claim()
	if err := cmp.Or(connection.Bring(24<<10), chat.Bring(9<<10), chat.Produce(2<<10)); err != nil || !chat.MayWait() {
		t.Errorf("the chat got %v, and may wait: %v", err, chat.MayWait())
	}
	before, _ := a.Bytes()
	_ = fill(a, (*Claim).Bring, 1<<10)
	if after, _ := a.Bytes(); after-before > limit/reserveDivisor {
		t.Errorf("small claims took %d bytes of a full allowance", after-before)
	}
}

func TestAClaimThatAsksForNoMoreIsNotRefused(t *testing.T) {
	a := New(16 << 20)
	c := a.Claim()
	c.Adjust(8 << 20)
	a.Claim().Adjust(8 << 20)
	for _, bytes := range []int64{0, -1} {
		if err := c.Bring(bytes); err != nil {
			t.Errorf("%d bytes: %v", bytes, err)
		}
	}
}
