package node_test

import (
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// smallDisk is the cache of one host, on a disk of some size.
type smallDisk struct {
	dir   string
	bytes atomic.Int64
}

func (d *smallDisk) freeBytes(string) (int64, bool) {
	free := d.bytes.Load()
	_ = filepath.WalkDir(d.dir, func(path string, _ fs.DirEntry, _ error) error {
		if !strings.HasSuffix(path, checksum.PartialSuffix) {
			return nil
		}
		if file, err := checksum.OpenPartial(path); err == nil {
			held, _ := file.Held()
			free -= checksum.TotalBytes(held)
			file.Close()
		}
		return nil
	})
	return max(0, free), true
}

func TestHostsWithDiskForAShareEachServe(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "m-Q8_0.gguf")
	m := testmodel.Small(gguf.Q8_0)
	m.Layers, m.FeedForward = 3, 2048
	check(t, m.Write(t.Context(), path, progress.Reporter{}))
	info, err := os.Stat(path)
	check(t, err)
	f, server := startAutoFleet(t, ""), hubtest.Start(t, os.DirFS(filepath.Dir(path)), nil)
	join := func(name string, percent int64) (*autoWorker, *smallDisk) {
		disk := &smallDisk{dir: t.TempDir()}
		disk.bytes.Store(info.Size() * percent / 100)
		options := checkpoint.Options{CacheDir: disk.dir, Hub: server.Client(t)}
		open := func(func(string)) (*gguf.File, error) {
			return checkpoint.OpenPart(t.Context(), hubtest.Repo, checkpoint.Part{}, options)
		}
		return f.join(name, node.AutoConfig{Open: open, FreeBytes: disk.freeBytes, RejoinTimeout: time.Second}), disk
	}
	a, _ := join("a", 60)
	a.awaitState(t, "too little disk space: a can hold 1 of the 3 layers")
	join("b", 60)
	_, full := join("c", 0)
	a.awaitState(t, "can hold 2 of the 3 layers; start another worker with --layers auto, or free some in the --cache-dir of a, b, c")
	full.bytes.Store(info.Size() * 60 / 100)
	f.await(3)
}
