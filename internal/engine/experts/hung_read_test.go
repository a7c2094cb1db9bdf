package experts

import (
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/store"
)

// withDeadMount runs test on synctest's clock. Reads hang until it closes mount.
func withDeadMount(t *testing.T, slots int64, test func(t *testing.T, f *fixture, c *Cache, mount chan struct{})) {
	f := newFixture(t, 1).oneLayer()
	synctest.Test(t, func(t *testing.T) {
		mount := make(chan struct{})
		test(t, f, f.open(t, slots*f.slot,
			Options{Prefetch: Off, WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
				<-mount
				return file.ReadAt(p, offset)
			})}), mount)
	})
}

func TestHungReadFailsFetchesUntilItReturns(t *testing.T) {
	withDeadMount(t, 4, func(t *testing.T, f *fixture, c *Cache, mount chan struct{}) {
		start := time.Now()
		for _, r := range []Routing{route(c.NewJob(), true, 0, 0, 1), route(c.NewJob(), true, 0, 2, 3)} {
			if err := f.drain(t, c.Fetch(r), r); !errors.Is(err, errHung) || time.Since(start) != store.ReadTimeout {
				t.Errorf("got %v after %v", err, time.Since(start))
			}
		}
		if err := c.Err(); !errors.Is(err, errHung) || !strings.Contains(err.Error(), f.file.Path) {
			t.Errorf("the cache's fault is %v", err)
		}
		close(mount)
		synctest.Wait()
		must(t, c.Err())
		f.step(t, c, route(c.NewJob(), false, 0, 0, 1, 2, 3, 4, 5, 6, 7))
	})
}

func TestMemoryUnderAHungReadIsKept(t *testing.T) {
	withDeadMount(t, 8, func(t *testing.T, f *fixture, c *Cache, mount chan struct{}) {
		synctest.Wait() // The cache is warming.
		if c.Resize(2*f.slot) || c.Snapshot().CapacityBytes != 8*f.slot {
			t.Error("the cache gave up slots, or says so")
		}
		if err := c.Close(); !errors.Is(err, errHung) {
			t.Errorf("Close gave %v", err)
		}
		close(mount) // The reads now fill their slots, which would crash if those were unmapped.
		c.ram.running.Wait()
		must(t, c.inRAM.close())
	})
}

func TestSlowReadIsNoFault(t *testing.T) {
	withDeadMount(t, 4, func(t *testing.T, f *fixture, c *Cache, mount chan struct{}) {
		time.AfterFunc(store.ReadTimeout-time.Second, func() { close(mount) })
		f.step(t, c, route(c.NewJob(), true, 0, 0, 1))
		time.Sleep(2 * store.ReadTimeout)
		must(t, c.Err())
	})
}

// A process that was paused finds its timers long overdue.
func TestAPauseIsNoFault(t *testing.T) {
	withDeadMount(t, 8, func(t *testing.T, f *fixture, c *Cache, mount chan struct{}) {
		synctest.Wait() // The cache is warming.
		c.mu.Lock()
		for i := range c.inRAM.watchdogs {
			if w := &c.inRAM.watchdogs[i]; !w.lastTick.IsZero() {
				w.lastTick = w.lastTick.Add(-time.Hour)
				w.timer.Reset(0)
			}
		}
		c.mu.Unlock()
		time.Sleep(time.Second)
		must(t, c.Err())
		close(mount)
	})
}
