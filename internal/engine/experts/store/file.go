package store

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/memory"
)

// ErrChanged means that a file was overwritten while it was in use.
var ErrChanged = errors.New("the file changed after it was opened; restart to use the new one")

// Wrap stands between a reader and its file, so that tests can inject faults and delays.
type Wrap func(io.ReaderAt) io.ReaderAt

// file reads one version of a file, through the page cache or past it.
type file struct {
	version          gguf.Shard
	buffered, direct *os.File // direct is nil where the file system has no direct reads
	wrap             Wrap
}

func openFile(version gguf.Shard, wrap Wrap) (*file, error) {
	path := version.Path
	buffered, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	f := &file{version: version, buffered: buffered, wrap: wrap}
	if err := f.check(buffered); err != nil {
		f.close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	if direct, err := openDirect(path); err == nil {
		if f.check(direct) == nil && readsDirect(direct) {
			f.direct = direct
		} else {
			direct.Close()
		}
	}
	return f, nil
}

// readsDirect tries a read, since some file systems refuse only then.
func readsDirect(direct *os.File) bool {
	block, err := memory.Map(blockBytes)
	if err != nil {
		return false
	}
	n, _ := direct.ReadAt(block, 0)
	return memory.Unmap(block) == nil && n > 0
}

// check tells whether handle still shows the version that was opened. A file
// that was renamed over or deleted passes: its handle keeps the old bytes.
func (f *file) check(handle *os.File) error {
	now, err := handle.Stat()
	if err != nil {
		return err
	}
	if !isStill(now, f.version) {
		return ErrChanged
	}
	return nil
}

// isStill lets a partial file gain blocks. Every read of one is checked instead.
func isStill(now os.FileInfo, shard gguf.Shard) bool {
	if shard.IsPartial() {
		return os.SameFile(now, shard.Info) && now.Size() == shard.Info.Size()
	}
	return isSameVersion(now, shard.Info)
}

func isSameVersion(a, b os.FileInfo) bool {
	return os.SameFile(a, b) && a.Size() == b.Size() && a.ModTime().Equal(b.ModTime())
}

// read fills at least the first need bytes of blocks, which like offset is aligned.
func (f *file) read(blocks []byte, offset int64, need int, bypassCache bool) error {
	handle := f.buffered
	if bypassCache && f.direct != nil {
		handle = f.direct
	}
	var source io.ReaderAt = handle
	if f.wrap != nil {
		source = f.wrap(source)
	}
	n, err := source.ReadAt(blocks, offset)
	if bypassCache && f.direct == nil {
		dropFromPageCache(handle, offset, len(blocks))
	}
	// Checked after the read, since a write sets the file's time before its bytes.
	switch changed := f.check(handle); {
	case changed != nil:
		return changed
	case n >= need:
		return nil // The last block may reach past the end of the file.
	case err == nil || errors.Is(err, io.EOF):
		return fmt.Errorf("got %d of %d bytes at offset %d: %w", n, need, offset, io.ErrUnexpectedEOF)
	}
	return err
}

func (f *file) close() {
	f.buffered.Close()
	if f.direct != nil {
		f.direct.Close()
	}
}
