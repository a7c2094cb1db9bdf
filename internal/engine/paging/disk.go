package paging

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

const (
	// maxUnsavedPaths is how many sequences may wait to be saved. Further ones are not saved.
	maxUnsavedPaths = 256
	// flushTime is how long Close goes on saving.
	flushTime = 10 * time.Second
)

var errPageGone = errors.New("the page was evicted")

// disk saves the pages of sequences that have ended, ahead of their eviction. The engine's loop never waits for
// it: it takes the lock only to copy a small piece, and skips a page that is evicted meanwhile.
type disk struct {
	pager   *Pager
	store   *kv.Store
	paths   chan []*kv.Entry
	cancel  context.CancelFunc
	stopped chan struct{}
}

// OpenDisk backs the prefix cache with a store in dir, for the model in file. onSaved is called when more pages may be trimmed.
func (p *Pager) OpenDisk(ctx context.Context, file *gguf.File, dir string, limitBytes int64, onSaved func()) error {
	fingerprint, err := file.Fingerprint()
	if err != nil {
		return err
	}
	store, err := kv.OpenStore(ctx, dir, p.model.WithKVType(fingerprint), p.Pool.PageBytes, limitBytes)
	if err != nil {
		return fmt.Errorf("--prefix-cache-disk: %w", err)
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	p.disk = &disk{p, store, make(chan []*kv.Entry, maxUnsavedPaths), cancel, make(chan struct{})}
	go p.disk.run(ctx, onSaved)
	return nil
}

func (d *disk) close() {
	defer d.cancel()
	defer time.AfterFunc(flushTime, d.cancel).Stop()
	close(d.paths)
	<-d.stopped
}

// enqueue runs under the lock.
func (d *disk) enqueue(path []*kv.Entry) {
	if len(path) == 0 || len(d.paths) == cap(d.paths) {
		return
	}
	path = slices.Clone(path[:min(len(path), max(0, d.store.Capacity()-d.pager.Pool.StatePages))])
	for _, entry := range path {
		entry.Unsaved++
	}
	d.paths <- path
}

func (d *disk) run(ctx context.Context, onSaved func()) {
	defer close(d.stopped)
	p, isFailing := d.pager, false
	for path := range d.paths {
		err := d.save(ctx, path)
		failed := err != nil && !errors.Is(err, errPageGone)
		if failed && !isFailing {
			p.log.Warn("the prefix cache cannot save pages", "error", err)
		}
		isFailing = failed
		p.Lock()
		for _, entry := range path {
			entry.Unsaved--
		}
		p.Unlock()
		onSaved()
	}
}

func (d *disk) save(ctx context.Context, path []*kv.Entry) error {
	p, now := d.pager, time.Now()
	// A page is of no use without those before it, so later pages get older times, and the store deletes them first.
	usedAt := func(page int) time.Time { return now.Add(-time.Duration(page) * 10 * time.Microsecond) }
	last := len(path) - 1
	p.Lock()
	for p.HasState() && last >= 0 && path[last].EndState() == nil { // pages after the last state are of no use
		last--
	}
	p.Unlock()
	for i, entry := range path[:last+1] {
		if err := ctx.Err(); err != nil {
			return err
		}
		page := &pageFile{p.Mutex, func() device.Page { return entry.Page }, 0, p.Pool.PageBytes}
		if err := d.store.Save(ctx, entry.Key, usedAt(i), page); err != nil {
			return err
		}
	}
	for piece := 0; last >= 0 && piece < p.Pool.StatePages; piece++ {
		page := &pageFile{p.Mutex, path[last].EndState, piece * p.Pool.PageBytes, p.Pool.StateBytes}
		if err := errors.Join(ctx.Err(), d.store.Save(ctx, path[last].Key.StatePiece(piece), usedAt(last), page)); err != nil {
			return err
		}
	}
	return nil
}

// pageFile reads or writes a page or a state that no pass uses, padded with zeros.
type pageFile struct {
	mu           *sync.Mutex
	page         func() device.Page // runs under mu, and returns nil once the page is gone
	offset, size int
}

func (f *pageFile) Read(p []byte) (int, error) {
	return f.next(p, func(page device.Page, within []byte) {
		clear(p[len(within):])
		page.Read(within, min(f.offset, f.size))
	})
}

func (f *pageFile) Write(p []byte) (int, error) {
	return f.next(p, func(page device.Page, within []byte) { page.Write(min(f.offset, f.size), within) })
}

func (f *pageFile) next(p []byte, use func(page device.Page, within []byte)) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	page := f.page()
	if page == nil {
		return 0, errPageGone
	}
	use(page, p[:min(len(p), max(0, f.size-f.offset))])
	f.offset += len(p)
	return len(p), nil
}

// ReadFromDisk reads the pages of a new table's first symbols that are on disk and not in memory. What it cannot read is
// computed later. It takes the lock itself. allocate gives the table pages up to a position, and says how many are shared.
func (t *Table) ReadFromDisk(ctx context.Context, symbols []int32, allocate func(context.Context, int) (int, error)) {
	p := t.pager
	keys := t.keysOnDisk(symbols)
	if len(keys) == 0 {
		return
	}
	load := func(key kv.Key, page, offset, size int) error {
		file := &pageFile{p.Mutex, func() device.Page { return t.Page(page) }, offset, size}
		return cmp.Or(ctx.Err(), p.disk.store.Load(key, file))
	}
	first, err := allocate(ctx, len(keys)*kv.PagePositions)
	for page := first; page < len(keys) && err == nil; page++ {
		err = load(keys[page], page, 0, p.Pool.PageBytes)
		p.Lock()
		if page < len(t.pages) && err == nil {
			t.skipTo((page + 1) * kv.PagePositions)
			t.share(kv.PagePositions)
		} else if page < len(t.pages) { // attention multiplies later slots by zero, so they must be finite
			p.model.CopyPositions(t.pages[page], t.pages[page], 0)
		}
		p.Unlock()
	}
	for piece := 0; piece < p.Pool.StatePages && err == nil; piece++ {
		err = load(keys[len(keys)-1].StatePiece(piece), kv.StateIndex, piece*p.Pool.PageBytes, p.Pool.StateBytes)
	}
	p.Lock()
	t.commitState(err == nil)
	p.Unlock()
	if err != nil && ctx.Err() == nil && !errors.Is(err, errPageGone) && !errors.Is(err, fs.ErrNotExist) {
		p.log.Warn("the prefix cache cannot read a page, and it is computed instead", "error", err)
	}
}

// keysOnDisk returns the keys of the first pages that the disk has, if those reach further than the ones in memory.
func (t *Table) keysOnDisk(tokens []int32) (keys []kv.Key) {
	p := t.pager
	if p.disk == nil {
		return nil
	}
	p.Lock()
	key, inMemory := t.root, p.Prefixes.Match(t.root, tokens)/kv.PagePositions
	usable := t.CachedEnd(len(tokens)) / kv.PagePositions
	p.Unlock()
	for page := range slices.Chunk(tokens, kv.PagePositions) {
		key = key.Next(page)
		if len(keys) >= inMemory && !p.disk.store.Has(key) {
			break
		}
		keys = append(keys, key)
	}
	for ; len(keys) > usable; keys = keys[:len(keys)-1] {
		if !p.HasState() || p.disk.store.Has(keys[len(keys)-1].StatePiece(p.Pool.StatePages-1)) {
			return keys
		}
	}
	return nil
}
