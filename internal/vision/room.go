package vision

import (
	"runtime/debug"
	"slices"
	"sync"

	"github.com/sluice/sluice/internal/picture"
)

// room is the memory in which pictures are decoded and encoded, one step at a time. What that leaves keeps the rendered pictures of
// jobs that are between two tiles. A step drops those if it must, and never waits for them: their jobs may be waiting for its job.
type room struct {
	limitBytes int64

	mu        sync.Mutex
	kept      []rendered // oldest first
	heapBytes int64      // that steps have taken since the last collection, and that was kept at it
}

type rendered struct {
	*picture.Rendered
	of *Picture
}

// find returns nil if the picture is not kept.
func (r *room) find(p *Picture) *picture.Rendered {
	r.mu.Lock()
	defer r.mu.Unlock()
	if i := slices.IndexFunc(r.kept, func(k rendered) bool { return k.of == p }); i >= 0 {
		return r.kept[i].Rendered
	}
	return nil
}

func (r *room) keep(p *Picture, pixels *picture.Rendered) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = append(r.kept, rendered{pixels, p})
}

func (r *room) drop(pictures ...*Picture) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept = slices.DeleteFunc(r.kept, func(k rendered) bool { return slices.Contains(pictures, k.of) })
}

func (r *room) clear() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.kept, r.heapBytes = nil, 0
}

// take makes room for a step on a picture, with so much on the Go heap and off it. It drops the newest others first. Jobs take
// turns, so the oldest would be the next to be wanted.
func (r *room) take(p *Picture, heapBytes, mappedBytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	var keptBytes int64
	for _, k := range r.kept {
		keptBytes += k.of.Layout.RenderedBytes()
	}
	freeBytes := r.limitBytes - heapBytes - mappedBytes
	for i := len(r.kept) - 1; i >= 0 && keptBytes > freeBytes; i-- {
		if other := r.kept[i].of; other != p {
			keptBytes -= other.Layout.RenderedBytes()
			r.kept = slices.Delete(r.kept, i, i+1)
		}
	}
	if r.heapBytes > freeBytes { // the garbage of earlier steps is in the way
		debug.FreeOSMemory()
		r.heapBytes = keptBytes
	}
	r.heapBytes += heapBytes
}
