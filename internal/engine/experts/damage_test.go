package experts

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/host/progress"
)

// rewrite changes the model or a pack, and opens the model again.
func (f *fixture) rewrite(t *testing.T, path string, change func([]byte) []byte) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, errors.Join(err, f.file.Close(), os.WriteFile(path, change(content), 0o600)))
	must(t, os.Chtimes(path, time.Time{}, f.file.Shards[0].Info.ModTime().Add(time.Minute))) // as if some time had passed
	file, err := gguf.Open(f.file.Path)
	must(t, err)
	t.Cleanup(func() { file.Close() })
	f.file = file
}

// flipInExpert2 changes a bit that the fingerprint does not sample, in the model or in its pack.
func (f *fixture) flipInExpert2(content []byte) []byte {
	m := f.shape.Layers[0][0]
	at := int(m.Offset) + 2*m.Bytes + m.Bytes/2
	if !bytes.HasPrefix(content, []byte("GGUF")) {
		at = bytes.Index(content, f.want[[3]int{0, 2, 0}])
	}
	content[at] ^= 1
	return content
}

func TestADamagedExpertIsNeverServed(t *testing.T) {
	eachSource(t, func(t *testing.T, f *fixture, opts Options, path string) {
		f.rewrite(t, path, f.flipInExpert2)
		remedy := "sluice pull"
		if opts.Pack != "" {
			remedy = "sluice experts pack"
		}
		for _, slots := range []int64{3, 8} { // by direct reads, and by buffered ones
			c := f.open(t, slots*f.slot, opts)
			f.step(t, c, route(c.NewJob(), true, 0, 5, 6))
			awaitIdle(c)
			must(t, c.Err()) // Warming may have met the damage, but no job has.
			for range 2 {
				r := route(c.NewJob(), true, 0, 2, 5)
				err := f.drain(t, c.Fetch(r), r)
				if !errors.Is(err, checksum.ErrDamaged) || !strings.Contains(err.Error(), path) ||
					!strings.Contains(err.Error(), remedy) {
					t.Fatalf("got %v", err)
				}
			}
			if err := c.Err(); !errors.Is(err, checksum.ErrDamaged) {
				t.Errorf("the cache reports %v", err)
			}
		}
	})
}

func TestAPackDoesNotHideItsModelsDamage(t *testing.T) {
	f, path := newFixture(t, 1).oneLayer(), filepath.Join(t.TempDir(), "pack")
	sound, err := os.ReadFile(f.file.Path)
	must(t, err)
	f.rewrite(t, f.file.Path, f.flipInExpert2)
	err = WritePack(t.Context(), f.file, f.shape, path, profile.Unclustered(1, 8), progress.Reporter{})
	if _, statErr := os.Stat(path); !errors.Is(err, checksum.ErrDamaged) || statErr == nil {
		t.Errorf("packing gave %v, and a look at the pack %v", err, statErr)
	}

	// Without checksums the damage is packed, but it does not outlive the model's repair.
	last := f.file.Tensors[len(f.file.Tensors)-1]
	f.rewrite(t, f.file.Path, func(content []byte) []byte { return content[:last.Offset+last.Bytes] })
	f.pack(t, path)
	for want, repaired := range map[string][]byte{"other checksums": sound, "has changed": sound[:last.Offset+last.Bytes]} {
		f.rewrite(t, f.file.Path, func([]byte) []byte { return repaired })
		var log bytes.Buffer
		c := f.openLogging(t, 3*f.slot, Options{Pack: path}, &log)
		f.step(t, c, route(c.NewJob(), true, 0, 2, 5))
		if !strings.Contains(log.String(), want) {
			t.Errorf("want %q, and the log has %q", want, &log)
		}
	}
}

func TestAPackWithDamagedEndsIsIgnoredAndReplaced(t *testing.T) {
	f, path := newFixture(t, 1).oneLayer(), filepath.Join(t.TempDir(), "pack")
	f.pack(t, path)
	for name, damage := range map[string]func([]byte) []byte{
		"start":        func(b []byte) []byte { return slices.Concat(make([]byte, 4096), b[4096:]) },
		"end":          func(b []byte) []byte { return slices.Concat(b[:len(b)-4096], make([]byte, 4096)) },
		"no checksums": func(b []byte) []byte { return b[:len(b)/4096*4096] },
	} {
		f.rewrite(t, path, damage)
		if f.open(t, 3*f.slot, Options{Pack: path}).Snapshot().Packed {
			t.Errorf("%s: the pack is used", name)
		}
		c := f.open(t, 3*f.slot, Options{Pack: f.pack(t, path)})
		if !c.Snapshot().Packed {
			t.Errorf("%s: the new pack is not used", name)
		}
		must(t, c.Close())
	}
}
