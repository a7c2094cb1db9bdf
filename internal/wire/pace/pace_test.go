package pace

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// link is a model of a queue in front of a slow link, for a test in fake time.
type link struct {
	bytesPerSecond int
	trip           time.Duration
	losesAnswer    func() bool

	mu       sync.Mutex
	freeAt   time.Time
	mostWait time.Duration
}

// carry returns how long it takes until a message sent now has passed.
func (l *link) carry(sizeBytes int) time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	wait := max(0, time.Until(l.freeAt)) + time.Duration(sizeBytes)*time.Second/time.Duration(l.bytesPerSecond)
	l.freeAt, l.mostWait = time.Now().Add(wait), max(l.mostWait, wait)
	return wait
}

func (l *link) window() (w *Window) {
	var stamp int64
	w = NewWindow(func() int64 {
		stamp++
		own := stamp
		if l.losesAnswer == nil || !l.losesAnswer() {
			time.AfterFunc(l.carry(0)+l.trip, func() { w.Answered(own, Unlimited) })
		}
		return own
	})
	return w
}

func (l *link) send(ctx context.Context, w *Window, totalBytes int) error {
	for totalBytes > 0 {
		sizeBytes := min(totalBytes, w.PieceBytes())
		if err := w.Acquire(ctx, sizeBytes); err != nil {
			return err
		}
		l.carry(sizeBytes)
		w.Sent(sizeBytes, sizeBytes)
		totalBytes -= sizeBytes
	}
	return nil
}

func TestWindowsFillALinkAndKeepItsQueueShort(t *testing.T) {
	for seed := range uint64(40) {
		synctest.Test(t, func(t *testing.T) {
			random := rand.New(rand.NewPCG(seed, 0))
			l := &link{bytesPerSecond: 1_000_000 << random.IntN(5), trip: time.Duration(1+random.IntN(100)) * time.Millisecond}
			const dataTime, streams = 20 * time.Second, 8
			senders, start := 1+random.IntN(8), time.Now()
			var group sync.WaitGroup
			for range senders {
				w := l.window()
				for range streams {
					group.Go(func() { _ = l.send(t.Context(), w, l.bytesPerSecond*int(dataTime.Seconds())/senders/streams) })
				}
			}
			group.Wait()
			if took := l.freeAt.Sub(start); took > dataTime*110/100 || l.mostWait > 1500*time.Millisecond {
				t.Errorf("seed %d: %d senders at %d bytes/s and %v took %v, with a queue of %v", seed, senders, l.bytesPerSecond, l.trip,
					took, l.mostWait)
			}
			time.Sleep(time.Minute) // for the last answers
		})
	}
}

func TestNoLostAnswerStopsAWindow(t *testing.T) {
	for name, loses := range map[string]func(count int) bool{
		"most are lost":            func(count int) bool { return count%7 != 1 },
		"the receiver never gives": func(int) bool { return true },
	} {
		synctest.Test(t, func(t *testing.T) {
			count := 0
			l := &link{bytesPerSecond: 10e6, trip: time.Millisecond, losesAnswer: func() bool { count++; return loses(count) }}
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			if err := l.send(ctx, l.window(), 2<<20); err != nil {
				t.Errorf("%s: %v", name, err)
			}
			time.Sleep(time.Minute)
		})
	}
}

func TestASenderThatGivesUpHoldsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := NewWindow(func() int64 { return 1 })
		w.Answered(0, 0)
		if !w.TryAcquire(1 << 20) {
			t.Fatal("a large message gets no turn")
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		if err := w.Acquire(ctx, 1<<20); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("a full window gave %v", err)
		}
		w.Sent(1<<20, 0)
		if !w.TryAcquire(1) {
			t.Error("the window stays shut")
		}
	})
}

func TestSmallMessagesOvertakeAndLargeOnesDoNotStarve(t *testing.T) {
	var line FairQueue[string]
	for range 32 {
		line.Push("large", 1000)
	}
	for left := 32; left > 16; left-- {
		line.Push("small", 100)
		if first, second := line.Pop(), line.Pop(); first != "small" || second != "large" {
			t.Fatalf("with %d large ones left, %s and then %s had their turn", left, first, second)
		}
	}
	line = FairQueue[string]{}
	line.Push("large", 1000)
	for overtakers := 0; ; overtakers++ {
		line.Push("small", 100)
		if line.Pop() == "large" {
			break
		}
		if overtakers > 20 {
			t.Fatal("small messages keep a large one waiting")
		}
	}
}

func TestSendersShareWhatIsFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		room := NewRoom(1000)
		room.Add(400)
		alone, second := room.FreeFor("a"), room.FreeFor("b")
		time.Sleep(2 * staleAfter)
		later := room.FreeFor("b")
		room.Add(700)
		if full := room.FreeFor("b"); alone != 600 || second != 300 || later != 600 || full != 0 {
			t.Errorf("the shares are %d, %d, %d and %d", alone, second, later, full)
		}
	})
}
