package intake

import (
	"bytes"
	"io"
	"strings"
	"sync"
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

// trickle takes a moment for each read, so that the bodies arrive side by side.
type trickle struct{ io.Reader }

func (r trickle) Read(into []byte) (int, error) {
	time.Sleep(time.Millisecond)
	return r.Reader.Read(into)
}

func TestBodiesThatArriveTogetherAllEnd(t *testing.T) {
	sent := `["` + strings.Repeat("x", 8<<20) + `"` + strings.Repeat(",1", 8000) + `]` // its values take over 1 MiB more
	synctest.Test(t, func(t *testing.T) {
		memory := allowance.New(64 << 20)
		var reading sync.WaitGroup
		for range 8 {
			reading.Go(func() {
				claim := memory.Claim()
				defer claim.Release()
				if _, err := ReadBody(t.Context(), trickle{strings.NewReader(sent)}, int64(len(sent)), claim); err != nil {
					t.Error(err)
				}
			})
		}
		reading.Wait()
	})
}

// The bodies behind the furthest stop when the memory is nearly full. Whenever a connection comes, it must not take the rest.
func TestBodiesEndBesideAConnectionThatComesAfterThem(t *testing.T) {
	const connectionBytes = 24 << 10
	text := strings.Repeat("x", 2<<20)
	for _, sizes := range [][]int{{2 << 20, 2 << 20, 2 << 20}, {2 << 20, 3 << 19, 5 << 18}} {
		for earlier := range int64(mostChunkBytes/connectionBytes + 1) {
			for delay := time.Millisecond / 2; delay < 16*time.Millisecond; delay += 3 * time.Millisecond {
				synctest.Test(t, func(t *testing.T) {
					memory := allowance.New(16 << 20)
					memory.Claim().Adjust(earlier * connectionBytes)
					time.AfterFunc(delay, func() { memory.Claim().Adjust(connectionBytes) })
					var reading sync.WaitGroup
					for _, size := range sizes {
						reading.Go(func() {
							claim := memory.Claim()
							defer claim.Release()
							if _, err := ReadBody(t.Context(), trickle{strings.NewReader(text[:size])}, int64(size), claim); err != nil {
								t.Errorf("%d of %v, with %d connections and another after %v: %v", size, sizes, earlier, delay, err)
							}
						})
					}
					reading.Wait()
				})
			}
		}
	}
}
