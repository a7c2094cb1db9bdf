package intake

import (
	"bytes"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

func TestABodyArrivesWhole(t *testing.T) {
	for _, size := range []int{0, 1, 4095, 4096, 4097, 8192, 1<<20 + 1} {
		sent := bytes.Repeat([]byte("0123456"), size/7+1)[:size]
		for _, announced := range []int64{int64(size), -1} {
			body, err := ReadBody(t.Context(), iotest.HalfReader(bytes.NewReader(sent)), announced, allowance.New(64<<20).Claim())
			if err != nil || !bytes.Equal(body, sent) {
				t.Errorf("%d bytes announced as %d: got %d, and %v", size, announced, len(body), err)
			}
		}
	}
}

func TestALargeBodyWaitsForMemory(t *testing.T) {
	for heldFor, fits := range map[time.Duration]bool{10 * time.Second: true, 25 * time.Second: false} {
		synctest.Test(t, func(t *testing.T) {
			memory := allowance.New(16 << 20)
			other := memory.Claim()
			other.Adjust(8 << 20)
			time.AfterFunc(heldFor, other.Release)
			_, err := ReadBody(t.Context(), strings.NewReader(strings.Repeat("x", 2<<20)), 2<<20, memory.Claim())
			if (err == nil) != fits {
				t.Errorf("with the memory held for %v: %v", heldFor, err)
			}
		})
	}
}

func TestABodyMustKeepComing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pace := NewPace(30 * time.Second)
		time.Sleep(time.Minute)
		for readBytes, want := range map[int64]time.Duration{
			0: -30 * time.Second, 40 * 128 << 10: 10 * time.Second, 31 << 20: 30 * time.Second,
		} {
			if got := time.Until(pace.Deadline(readBytes)); got != want {
				t.Errorf("%d bytes in a minute leave %v, want %v", readBytes, got, want)
			}
		}
	})
}
