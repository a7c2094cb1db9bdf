package experts

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/progress"
)

// twoCopies returns options that name two packs, which hold the experts in different orders.
func (f *fixture) twoCopies(t *testing.T) (opts Options, first, second string) {
	first, second = f.pack(t, filepath.Join(t.TempDir(), "first")), filepath.Join(t.TempDir(), "second")
	must(t, WritePack(t.Context(), f.file, f.shape, second, profile.Unclustered(1, 8), progress.Reporter{}))
	return Options{Prefetch: Off, Policy: "lru", Pack: first, PackCopies: []string{second}}, first, second
}

// missOften takes a cache of two slots through steps that each miss twice.
func (f *fixture) missOften(t *testing.T, c *Cache, steps int) {
	job := c.NewJob()
	for step := range int32(steps) {
		f.step(t, c, route(job, true, 0, 2*step%8, 2*step%8+1))
	}
}

func pathOf(file io.ReaderAt) string { return file.(*os.File).Name() }

// The drives serve one read after another, on synctest's clock.
func TestEachDriveIsReadAsFastAsItCanGo(t *testing.T) {
	const steps, ms = 400, time.Millisecond
	for name, c := range map[string]struct {
		first, second time.Duration // for a read
		want          time.Duration // for a step, at best
	}{
		"alike":           {ms, ms, ms},
		"one a bit slow":  {3 * ms / 2, ms, 3 * ms / 2},
		"the first slow":  {20 * ms, ms, 2 * ms},
		"the second slow": {ms, 5 * ms, 2 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1).oneLayer()
			opts, first, second := f.twoCopies(t)
			synctest.Test(t, func(t *testing.T) {
				opts.WrapReader = throttle(map[string]*time.Duration{first: &c.first, second: &c.second})
				cache, start := f.open(t, 2*f.slot, opts), time.Now()
				f.missOften(t, cache, steps)
				if got := time.Since(start) / steps; got < c.want || got > c.want*11/10 {
					t.Errorf("a step took %v, want %v", got, c.want)
				}
			})
		})
	}
}

func TestADriveThatRecoversIsReadAgain(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	opts, first, second := f.twoCopies(t)
	synctest.Test(t, func(t *testing.T) {
		pace := 4 * time.Millisecond
		opts.WrapReader = throttle(map[string]*time.Duration{first: new(time.Millisecond), second: &pace})
		c := f.open(t, 2*f.slot, opts)
		f.missOften(t, c, 100)
		pace = time.Millisecond
		f.missOften(t, c, 400)
		start := time.Now()
		f.missOften(t, c, 100)
		if got := time.Since(start) / 100; got != time.Millisecond {
			t.Errorf("a step took %v", got)
		}
	})
}

// throttle has each file serve one read after another, in its time for each.
func throttle(paces map[string]*time.Duration) func(io.ReaderAt) io.ReaderAt {
	var mu sync.Mutex
	busyUntil := map[string]time.Time{}
	return intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
		mu.Lock()
		wait := max(0, time.Until(busyUntil[pathOf(file)])) + *paces[pathOf(file)]
		busyUntil[pathOf(file)] = time.Now().Add(wait)
		mu.Unlock()
		time.Sleep(wait)
		return file.ReadAt(p, offset)
	})
}

func TestABadCopyIsNamedAndTheOtherIsRead(t *testing.T) {
	for name, spoil := range map[string]func(t *testing.T, f *fixture, opts *Options){
		"another model's": func(t *testing.T, _ *fixture, opts *Options) { newFixture(t, 2).oneLayer().pack(t, opts.Pack) },
		"damaged": func(t *testing.T, f *fixture, opts *Options) {
			f.rewrite(t, opts.Pack, func(content []byte) []byte {
				for expert := range 8 {
					content[bytes.Index(content, f.want[[3]int{0, expert, 0}])] ^= 1
				}
				return content
			})
		},
		"failing": func(_ *testing.T, _ *fixture, opts *Options) {
			opts.WrapReader = intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
				if pathOf(file) == opts.Pack {
					return 0, syscall.EIO
				}
				return file.ReadAt(p, offset)
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, 1).oneLayer()
			opts, first, second := f.twoCopies(t)
			spoil(t, f, &opts)
			var log bytes.Buffer
			c := f.openLogging(t, 2*f.slot, opts, &log)
			f.missOften(t, c, 20)
			must(t, c.Err())
			_, warning, _ := strings.Cut(log.String(), "level=WARN")
			warning, rest, _ := strings.Cut(warning, "\n")
			if !strings.Contains(warning, first) || strings.Contains(warning, second) || strings.Contains(rest, "WARN") {
				t.Errorf("want one warning, about %s, and the log has %s", first, &log)
			}
		})
	}
}

func TestOneFileIsOneDrive(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	opts, first, _ := f.twoCopies(t)
	opts.PackCopies = []string{first}
	var log bytes.Buffer
	f.openLogging(t, 2*f.slot, opts, &log)
	if !strings.Contains(log.String(), "the same file") || strings.Contains(log.String(), first+" and ") {
		t.Errorf("the log has %s", &log)
	}
}

func TestAReadFailsOnlyWithEveryCopy(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	opts, first, second := f.twoCopies(t)
	opts.WrapReader = intercept(func(io.ReaderAt, []byte, int64) (int, error) { return 0, syscall.EIO })
	c := f.open(t, 2*f.slot, opts)
	r := route(c.NewJob(), true, 0, 0, 1)
	err := f.drain(t, c.Fetch(r), r)
	if !errors.Is(err, syscall.EIO) || !strings.Contains(err.Error(), first) || !strings.Contains(err.Error(), second) {
		t.Errorf("got %v", err)
	}
}

func TestAHungCopyIsNamed(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	opts, first, second := f.twoCopies(t)
	synctest.Test(t, func(t *testing.T) {
		opts.WrapReader = throttle(map[string]*time.Duration{first: new(time.Millisecond), second: new(2 * store.ReadTimeout)})
		c := f.open(t, 2*f.slot, opts)
		r := route(c.NewJob(), true, 0, 0, 1)
		if err := f.drain(t, c.Fetch(r), r); !errors.Is(err, errHung) || !strings.Contains(err.Error(), second) {
			t.Errorf("got %v", err)
		}
		time.Sleep(2 * store.ReadTimeout)
	})
}
