package experts

import (
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/progress"
)

func (f *fixture) pack(t *testing.T, path string) string {
	t.Helper()
	clusters := profile.Unclustered(len(f.shape.layout().Layers), 8)
	clusters[0] = [][]int{{5, 1, 7}, {0, 6}, {4, 3, 2}}
	must(t, WritePack(context.Background(), f.file, f.shape, path, clusters, progress.Reporter{}))
	return path
}

// eachSource runs test on a model file and on its pack. path is the one that the cache reads.
func eachSource(t *testing.T, test func(t *testing.T, f *fixture, opts Options, path string)) {
	t.Run("model", func(t *testing.T) {
		f := newFixture(t, 1).oneLayer()
		test(t, f, Options{Prefetch: Off}, f.file.Path)
	})
	t.Run("pack", func(t *testing.T) {
		f := newFixture(t, 1).oneLayer()
		path := f.pack(t, filepath.Join(t.TempDir(), "pack"))
		test(t, f, Options{Prefetch: Off, Pack: path}, path)
	})
}

func TestFailedReadFailsTheFetchAndThenHeals(t *testing.T) {
	eachSource(t, func(t *testing.T, f *fixture, opts Options, path string) {
		for _, want := range []error{syscall.EIO, io.ErrUnexpectedEOF} {
			var broken atomic.Bool
			opts.WrapReader = intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
				n, err := file.ReadAt(p, offset)
				switch {
				case !broken.Load():
					return n, err
				case errors.Is(want, syscall.EIO):
					return 0, want
				}
				return n / 4, nil
			})
			c := f.open(t, 3*f.slot, opts)
			job := c.NewJob()
			f.step(t, c, route(job, true, 0, 0, 1))
			broken.Store(true)
			f.step(t, c, route(job, true, 0, 1, 0)) // Jobs that need no read are not concerned.
			r := route(job, false, 0, 0, 2, 3, 4, 5, 6)
			if err := f.drain(t, c.Fetch(r), r); !errors.Is(err, want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v, want %v and the file's name", err, want)
			}
			awaitIdle(c)
			broken.Store(false)
			f.step(t, c, r)
		}
	})
}

func TestFileChangedWhileServing(t *testing.T) {
	for name, change := range map[string]func(path string, size int64) error{
		"cut off": func(path string, size int64) error { return os.Truncate(path, size/2) },
		"overwritten": func(path string, size int64) error {
			// The clock of a file system can be too coarse to tell this write from the last.
			return errors.Join(os.WriteFile(path, make([]byte, size), 0o600),
				os.Chtimes(path, time.Time{}, time.Now().Add(time.Minute)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			eachSource(t, func(t *testing.T, f *fixture, opts Options, path string) {
				c := f.open(t, 3*f.slot, opts)
				info, err := os.Stat(path)
				must(t, errors.Join(err, change(path, info.Size())))
				r := route(c.NewJob(), true, 0, 0, 1)
				if err := f.drain(t, c.Fetch(r), r); !errors.Is(err, store.ErrChanged) {
					t.Errorf("got %v, want %v", err, store.ErrChanged)
				}
			})
		})
	}
}

func TestFileRenamedOverKeepsItsBytes(t *testing.T) {
	eachSource(t, func(t *testing.T, f *fixture, opts Options, path string) {
		c := f.open(t, 3*f.slot, opts)
		must(t, os.WriteFile(path+".new", []byte("another"), 0o600))
		if err := os.Rename(path+".new", path); runtime.GOOS != "windows" { // which refuses, as the file is open
			must(t, err)
		}
		f.step(t, c, route(c.NewJob(), true, 0, 0, 1))
	})
}

func TestPackIsFoundAndGivesTheSameBytes(t *testing.T) {
	f, dir := newFixture(t, 1), t.TempDir()
	files, err := Options{CacheDir: dir}.Files(f.file, f.shape)
	must(t, err)
	for _, path := range []string{files.Pack, f.file.Path + ".pack"} {
		f.pack(t, path)
		c := f.open(t, 6*f.slot, Options{CacheDir: dir})
		if !c.Snapshot().Packed || f.open(t, 6*f.slot, Options{CacheDir: dir, Pack: Off}).Snapshot().Packed {
			t.Errorf("%s is not used by default, or is used when packs are off", path)
		}
		for _, layer := range []int{0, 2, 3} {
			f.step(t, c, route(c.NewJob(), false, layer, 0, 1, 2, 3, 4, 5, 6, 7))
		}
		must(t, errors.Join(c.Close(), os.Remove(path)))
	}
}

func TestUnfitPackIsIgnoredWithAWarning(t *testing.T) {
	f, path := newFixture(t, 1).oneLayer(), filepath.Join(t.TempDir(), "pack")
	other, err := os.ReadFile(newFixture(t, 2).oneLayer().pack(t, path))
	must(t, err)
	good, err := os.ReadFile(f.pack(t, path))
	must(t, err)
	for want, content := range map[string][]byte{
		"another model": other, "should have": good[:len(good)-1], "not a pack": []byte("hello"),
		"damaged": bytes.Replace(good, []byte("[5,1,7]"), []byte("[1,5,7]"), 1),
	} {
		must(t, os.WriteFile(path, content, 0o600))
		var log bytes.Buffer
		c := f.openLogging(t, 3*f.slot, Options{Pack: path}, &log)
		f.step(t, c, route(c.NewJob(), true, 0, 1, 5))
		if text := log.String(); c.Snapshot().Packed || !strings.Contains(text, "WARN") || !strings.Contains(text, want) {
			t.Errorf("the log lacks a warning with %q: %s", want, text)
		}
	}
}

func TestOtherFilesAreNotOverwritten(t *testing.T) {
	f := newFixture(t, 1).oneLayer()
	for _, opts := range []Options{{Profile: f.file.Path}, {Trace: f.file.Path}, {Pack: f.file.Path + ".missing"}} {
		if _, err := Open(f.file, f.shape, f.slot, VRAM{}, opts, nil); err == nil || !strings.Contains(err.Error(), f.file.Path) {
			t.Errorf("Open with %+v gave %v", opts, err)
		}
	}
	if err := WritePack(context.Background(), f.file, f.shape, f.file.Path,
		profile.Unclustered(1, 8), progress.Reporter{}); err == nil {
		t.Error("a pack replaced the model")
	}
	c := f.open(t, 3*f.slot, Options{})
	f.step(t, c, route(c.NewJob(), true, 0, 1, 5))
}

func TestSnapshotTellsOfWarming(t *testing.T) {
	f, disk := newFixture(t, 1).oneLayer(), make(chan struct{})
	c := f.open(t, 8*f.slot, Options{WrapReader: intercept(func(file io.ReaderAt, p []byte, offset int64) (int, error) {
		<-disk
		return file.ReadAt(p, offset)
	})})
	before := c.Snapshot().Warming
	close(disk)
	awaitIdle(c)
	if !before || c.Snapshot().Warming {
		t.Errorf("warming is %v before the reads, and %v after them", before, c.Snapshot().Warming)
	}
}
