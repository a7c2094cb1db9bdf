package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/kv"
)

const (
	// maxUnsavedPaths may wait for the disk. Further sequences are not saved.
	maxUnsavedPaths = 256
	// flushTime is how long Close goes on saving.
	flushTime = 10 * time.Second
)

var errPageGone = errors.New("the page's memory was wanted")

// disk saves the pages of sequences that have ended, ahead of their eviction. The loop never waits for
// it: it takes the engine's lock only to copy a small piece, and gives up a page that is evicted meanwhile.
// A nil disk saves nothing.
type disk struct {
	engine  *Engine
	store   *kv.Store
	paths   chan []*kv.Entry
	giveUp  context.CancelFunc
	stopped chan struct{}
}

func (e *Engine) openDisk(ctx context.Context, file *gguf.File, options PrefixOptions) error {
	if options.DiskBytes == 0 || e.info.Budget.PrefixBytes == 0 {
		return nil
	}
	fingerprint, err := file.Fingerprint()
	if err != nil {
		return err
	}
	store, err := kv.OpenStore(ctx, options.Dir, fingerprint, e.pool.PageBytes, options.DiskBytes)
	if err != nil {
		return fmt.Errorf("--prefix-cache-disk: %w", err)
	}
	e.disk = &disk{engine: e, store: store, paths: make(chan []*kv.Entry, maxUnsavedPaths), stopped: make(chan struct{})}
	ctx, e.disk.giveUp = context.WithCancel(context.WithoutCancel(ctx))
	go e.disk.run(ctx)
	return nil
}

// close saves what is waiting. The loop must have stopped.
func (d *disk) close() {
	if d != nil {
		defer d.giveUp()
		defer time.AfterFunc(flushTime, d.giveUp).Stop()
		close(d.paths)
		<-d.stopped
	}
}

// enqueue runs under the engine's lock.
func (d *disk) enqueue(path []*kv.Entry) {
	if d == nil || len(path) == 0 || len(d.paths) == cap(d.paths) {
		return
	}
	path = slices.Clone(path[:min(len(path), max(0, d.store.Capacity()-d.engine.pool.StatePages))])
	for _, entry := range path {
		entry.Unsaved++
	}
	d.paths <- path
}

func (d *disk) run(ctx context.Context) {
	defer close(d.stopped)
	e, isFailing := d.engine, false
	for path := range d.paths {
		err := d.save(ctx, path)
		failed := err != nil && !errors.Is(err, errPageGone)
		if failed && !isFailing {
			e.log.Warn("the prefix cache cannot save pages", "error", err)
		}
		isFailing = failed
		e.mu.Lock()
		for _, entry := range path {
			entry.Unsaved--
		}
		e.mu.Unlock()
		e.wake()
	}
}

func (d *disk) save(ctx context.Context, path []*kv.Entry) error {
	e, now := d.engine, time.Now()
	// A page is of no use without those before it, so later ones count as older.
	usedAt := func(page int) time.Time { return now.Add(-time.Duration(page) * 10 * time.Microsecond) }
	last, state := len(path)-1, device.Page(nil)
	e.mu.Lock()
	for ; e.isRecurrent() && last >= 0; last-- { // pages after the last state are of no use
		if state = path[last].State; state != nil {
			break
		}
	}
	e.mu.Unlock()
	for i, entry := range path[:last+1] {
		if err := ctx.Err(); err != nil {
			return err
		}
		page := &pageFile{engine: e, size: e.pool.PageBytes, page: func() device.Page { return entry.Page }}
		if err := d.store.Save(ctx, entry.Key, usedAt(i), page); err != nil {
			return err
		}
	}
	for piece := 0; state != nil && piece < e.pool.StatePages; piece++ {
		page := &pageFile{engine: e, offset: piece * e.pool.PageBytes, size: e.pool.StateBytes, page: func() device.Page { return path[last].State }}
		if err := errors.Join(ctx.Err(), d.store.Save(ctx, path[last].Key.StatePiece(piece), usedAt(last), page)); err != nil {
			return err
		}
	}
	return nil
}

// pageFile reads or writes a page or a state that no pass uses, padded with zeros. page runs under the
// engine's lock, and is nil once that is gone.
type pageFile struct {
	engine       *Engine
	page         func() device.Page
	offset, size int
}

func (r *pageFile) Read(p []byte) (int, error) {
	return r.next(p, func(page device.Page, within []byte) {
		clear(p[len(within):])
		page.Read(within, min(r.offset, r.size))
	})
}

func (r *pageFile) next(p []byte, use func(page device.Page, within []byte)) (int, error) {
	r.engine.mu.Lock()
	defer r.engine.mu.Unlock()
	page := r.page()
	if page == nil {
		return 0, errPageGone
	}
	use(page, p[:min(len(p), max(0, r.size-r.offset))])
	r.offset += len(p)
	return len(p), nil
}

func (r *pageFile) Write(p []byte) (int, error) {
	return r.next(p, func(page device.Page, within []byte) { page.Write(min(r.offset, r.size), within) })
}

// restore reads the pages of a new sequence's first tokens that are on disk and not in memory. It runs in
// the caller's goroutine. Whatever it cannot read is computed.
func (d *disk) restore(ctx context.Context, s *Sequence, tokens []int32) {
	keys := d.find(s, tokens)
	if len(keys) == 0 {
		return
	}
	e := d.engine
	load := func(key kv.Key, page, offset, size int) error {
		return d.store.Load(key, &pageFile{e, func() device.Page { return s.page(page) }, offset, size})
	}
	first, err := s.takePages(ctx, len(keys)*kv.PagePositions)
	for page := first; page < len(keys) && err == nil; page++ {
		err = cmp.Or(ctx.Err(), load(keys[page], page, 0, e.pool.PageBytes))
		e.mu.Lock()
		switch {
		case page >= len(s.pages):
		case err != nil:
			e.model.CopyPositions(s.pages[page], s.pages[page], 0) // attention multiplies later slots by zero, so they must be finite
		default:
			s.skipTo((page + 1) * kv.PagePositions)
			s.share(kv.PagePositions)
		}
		e.mu.Unlock()
	}
	for piece := 0; piece < e.pool.StatePages && err == nil; piece++ {
		err = cmp.Or(ctx.Err(), load(keys[len(keys)-1].StatePiece(piece), statePage, piece*e.pool.PageBytes, e.pool.StateBytes))
	}
	e.mu.Lock()
	s.trustState(err == nil)
	e.mu.Unlock()
	if err != nil && ctx.Err() == nil && !errors.Is(err, errPageGone) && !errors.Is(err, fs.ErrNotExist) {
		e.log.Warn("the prefix cache cannot read a page, and it is computed instead", "error", err)
	}
}

// find returns the keys of the pages up to which the disk can stand in, if that is further than memory can.
func (d *disk) find(s *Sequence, tokens []int32) (keys []kv.Key) {
	e := d.engine
	e.mu.Lock()
	key, inMemory := s.root, e.prefixes.Match(s.root, tokens)/kv.PagePositions
	usable := s.cachedEnd(len(tokens)) / kv.PagePositions
	e.mu.Unlock()
	for page := range slices.Chunk(tokens, kv.PagePositions) {
		if key = key.Next(page); len(keys) >= inMemory && !d.store.Has(key) {
			break
		}
		keys = append(keys, key)
	}
	for ; len(keys) > usable; keys = keys[:len(keys)-1] {
		if !e.isRecurrent() || d.store.Has(keys[len(keys)-1].StatePiece(e.pool.StatePages-1)) {
			return keys
		}
	}
	return nil
}
