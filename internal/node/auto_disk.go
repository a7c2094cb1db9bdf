package node

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	// downloadHeapBytes is for the buffers and connections of a download beside the layers that serve: eight of a little over 1 MiB.
	downloadHeapBytes = 16 << 20
	diskPollInterval  = 2 * time.Second
	// diskSlack is the share of the free space that is left for checksums. A change of under half of it is not worth a new count.
	diskSlack = 0.005
)

// layerDisk is the disk to which a worker with --layers auto fetches its layers. The zero value is for a model that is present.
type layerDisk struct {
	dir       string
	freeBytes func(dir string) (bytes int64, known bool)
	blocks    []blockOnDisk
	seenBytes int64 // free, at the last count
}

type blockOnDisk struct {
	gguf.Footprint
	layers model.Range
}

func isPartial(file *gguf.File) bool { return slices.ContainsFunc(file.Shards, gguf.Shard.IsPartial) }

// surveyDisk works out what each block takes on disk. No layers may be loaded, since it may read a checkpoint's tokenizer.
func (a *Auto) surveyDisk(ctx context.Context) error {
	file, err := a.open() // anew, so that the worker is told of its downloads
	if err != nil {
		return err
	}
	defer file.Close()
	whole, err := model.Describe(file)
	if err != nil {
		return err
	}
	blocks := whole.Blocks()
	var tensors [][]gguf.Tensor
	for _, block := range blocks {
		tensors = append(tensors, whole.Tensors(block.Range))
	}
	footprints, err := file.Footprints(ctx, tensors)
	if footprints == nil || ctx.Err() != nil {
		return err
	}
	if err != nil { // the layers that are present need no hub
		a.node.config.Log.Warn("the disk space for downloads is not counted", "reason", err)
	}
	shard := file.Shards[max(0, slices.IndexFunc(file.Shards, gguf.Shard.IsPartial))]
	a.disk = layerDisk{dir: filepath.Dir(shard.Path), freeBytes: a.config.FreeBytes}
	for i, block := range blocks {
		a.disk.blocks = append(a.disk.blocks, blockOnDisk{footprints[i], block.Range})
	}
	return nil
}

// watchDisk offers the worker anew when the free space changes, until ctx ends.
func (a *Auto) watchDisk(ctx context.Context) {
	for wait.Sleep(ctx, diskPollInterval) == nil {
		if !a.busy.TryLock() {
			continue
		}
		if free, _ := a.disk.freeBytes(a.disk.dir); float64(max(free-a.disk.seenBytes, a.disk.seenBytes-free)) > diskSlack/2*float64(free) {
			a.worker.SetCapacity(a.disk.limit(a.capacity))
		}
		a.busy.Unlock()
	}
}

// limit takes from a capacity the ranges for which the disk lacks room.
func (d *layerDisk) limit(c protocol.Capacity) protocol.Capacity {
	if d.blocks == nil {
		return c
	}
	free, isKnown := d.freeBytes(d.dir)
	d.seenBytes = free
	room := int64((1 - diskSlack) * float64(free))
	var mostBytes int64
	for _, block := range d.blocks {
		mostBytes += block.Bytes()
	}
	if !isKnown || mostBytes <= room { // which saves reading what the files hold
		return c
	}
	before := []int64{0} // what all blocks before each lack
	for i, block := range d.blocks {
		before = append(before, before[i]+block.MissingBytes())
	}
	c.Starts, c.Serves, c.Holds = slices.Clone(c.Starts), slices.Clone(c.Serves), slices.Clone(c.Holds)
	for first := range d.blocks {
		for before[c.Starts[first]]-before[first] > room {
			c.Starts[first]--
			c.LacksDisk = true
		}
		c.Serves[first] = min(c.Serves[first], c.Starts[first])
		c.Holds[first] = min(c.Holds[first], c.Starts[first])
	}
	return c
}

// download leaves any conversion to the load, since the layers that serve meanwhile have all the memory.
func (d *layerDisk) download(ctx context.Context, layers protocol.Range) error {
	blocks := slices.DeleteFunc(slices.Clone(d.blocks), func(b blockOnDisk) bool {
		return b.layers.First < layers.First || b.layers.End > layers.End
	})
	var bytes int64
	for _, block := range blocks {
		bytes += block.MissingBytes()
	}
	if bytes == 0 {
		return nil
	}
	if free, isKnown := d.freeBytes(d.dir); isKnown && bytes > free {
		return fmt.Errorf("too little disk space: %s are needed in %s, and %s are free",
			humanize.IBytes(uint64(bytes)), d.dir, humanize.IBytes(uint64(free)))
	}
	for _, block := range blocks {
		if err := block.Download(ctx); err != nil {
			return err
		}
	}
	return nil
}
