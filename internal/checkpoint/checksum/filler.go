package checksum

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// commitBytes is about the most that a killed writer loses.
const commitBytes = 32 << 20

// ErrConflict means that blocks were offered which are of another content than those in a partial file.
var ErrConflict = errors.New("the bytes differ from those that came earlier")

// LockOf names the lock that the writer of a partial file holds.
func LockOf(path string) string { return path + ".lock" }

// Filler adds blocks to a partial file. A file has one at a time, in all processes. It is safe for concurrent use.
type Filler struct {
	*File
	unlock func()

	mu           sync.Mutex
	pending      []pendingSums // of blocks that are written, and may not be on the disk yet
	pendingBytes int64
	failure      error // after which nothing more counts
}

type pendingSums struct {
	offset int64 // of the first block
	sums   []byte
}

// OpenFiller opens the partial file at path, or starts it. If another process is filling it, OpenFiller calls waiting once and waits.
func OpenFiller(ctx context.Context, path string, contentBytes int64, waiting func()) (_ *Filler, err error) {
	if contentBytes < 0 || contentBytes > maxContentBytes {
		return nil, fmt.Errorf("a file of %d bytes is beyond the limit of %d TiB", contentBytes, int64(maxContentBytes)>>40)
	}
	unlock, err := wholefile.Lock(ctx, LockOf(path), waiting)
	if err != nil {
		return nil, fmt.Errorf("cannot write to --cache-dir: %w", err)
	}
	f, err := openForFilling(path, contentBytes)
	if err == nil && f.ContentBytes() != contentBytes {
		f.Close()
		err = fmt.Errorf("%w: they are of a file of %d bytes, and %s is of one of %d", ErrConflict, contentBytes, path, f.ContentBytes())
	}
	if err != nil {
		unlock()
		return nil, wholefile.Explain(err)
	}
	return &Filler{File: f, unlock: unlock}, nil
}

// openForFilling replaces a damaged file with a new one. It never empties it, since other processes may be reading its blocks.
func openForFilling(path string, contentBytes int64) (*File, error) {
	content, err := os.OpenFile(path, os.O_RDWR, 0)
	if errors.Is(err, fs.ErrNotExist) {
		return startPartial(path, contentBytes)
	}
	if err != nil {
		return nil, err
	}
	f, err := asPartial(content)
	if err == nil {
		return f, nil
	}
	content.Close()
	if !errors.Is(err, ErrDamaged) {
		return nil, err
	}
	if err := os.Remove(path); err != nil {
		return nil, err
	}
	return startPartial(path, contentBytes)
}

func startPartial(path string, contentBytes int64) (f *File, err error) {
	content, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, wholefile.Public)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			content.Close()
		}
	}()
	allowHoles(content)
	if err := content.Truncate(partialContentStart(contentBytes) + contentBytes); err != nil {
		return nil, err
	}
	if err := binary.Write(content, binary.LittleEndian, partialHead{[8]byte([]byte(partialMagic)), partialVersion, contentBytes}); err != nil {
		return nil, err
	}
	return asPartial(content)
}

// Put adds blocks. offset is the start of one, and blocks ends with one or with the content. Those that the file has
// already must match their checksums. If one does not, Put fails with [ErrConflict], and all since the last commit is dropped.
func (f *Filler) Put(blocks []byte, offset int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.failure != nil {
		return f.failure
	}
	sums, err := f.readSums(Span{offset, offset + int64(len(blocks))})
	if err != nil {
		return err
	}
	var absent []Span // within blocks
	for at := 0; at < len(blocks); at += BlockBytes {
		end, entry := min(at+BlockBytes, len(blocks)), sums[at/BlockBytes*sumBytes:]
		switch held, offered := binary.LittleEndian.Uint32(entry), partialSum(blocks[at:end]); held {
		case offered:
		case 0:
			binary.LittleEndian.PutUint32(entry, offered)
			absent = extend(absent, Span{int64(at), int64(end)}, 0)
		default:
			f.failure = fmt.Errorf("%w, at offset %d", ErrConflict, offset+int64(at))
			return f.failure
		}
	}
	for _, s := range absent {
		if _, err := f.content.WriteAt(blocks[s.Start:s.End], f.contentStart+offset+s.Start); err != nil {
			return wholefile.Explain(err)
		}
	}
	f.pending = append(f.pending, pendingSums{offset, sums})
	f.pendingBytes += int64(len(blocks))
	if f.pendingBytes < commitBytes {
		return nil
	}
	return f.commit()
}

// Commit makes the blocks that were put readable.
func (f *Filler) Commit() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.commit()
}

func (f *Filler) commit() error {
	if f.failure != nil || f.pending == nil {
		return f.failure
	}
	err := f.content.Sync() // which reports lost writes only once
	for i := 0; i < len(f.pending) && err == nil; i++ {
		_, err = f.table.WriteAt(f.pending[i].sums, f.sumOffset(f.pending[i].offset))
	}
	f.pending, f.pendingBytes, f.failure = nil, 0, wholefile.Explain(err)
	return f.failure
}

// DropDamaged checks all blocks, and makes those absent that fail. It tells progress the bytes done so far.
func (f *Filler) DropDamaged(ctx context.Context, progress func(bytes int64)) (blocks int, err error) {
	err = f.verifyHeld(ctx, progress, func(offset int64, _ error) error {
		blocks++
		_, err := f.table.WriteAt(make([]byte, sumBytes), f.sumOffset(offset))
		return err
	})
	return blocks, err
}

// Close commits, and lets the next writer in.
func (f *Filler) Close() error {
	defer f.unlock()
	return cmp.Or(f.Commit(), f.content.Sync(), f.File.Close())
}

// RemovePartial deletes a partial file whose content has become whole elsewhere, unless some process reads or fills it.
func RemovePartial(path string) {
	if path != "" && !wholefile.IsBusy(path) && !wholefile.IsBusy(LockOf(path)) {
		os.Remove(path) // if it stays, it only takes room
	}
}
