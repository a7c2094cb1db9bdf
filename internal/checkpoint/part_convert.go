package checkpoint

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"runtime"
	"slices"
	"sort"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// pieceBytes is how much of a partial conversion one worker makes at a time.
const pieceBytes = 1 << 20

// conversionSupply returns the partial file of a checkpoint's conversion. The checkpoint is read only when something is added.
func (r *resolver) conversionSupply(l location) *checksum.Supply {
	path := l.converted + checksum.PartialSuffix
	supply := &checksum.Supply{Path: path, Add: func(ctx context.Context, spans []checksum.Span) error {
		return r.withPartialCheckpoint(ctx, l, func(c *partialCheckpoint) error { return r.addToConversion(ctx, c, l, path, spans) })
	}}
	supply.Sources = func(ctx context.Context, lists [][]checksum.Span) (sources [][]checksum.Portion, err error) {
		err = r.withPartialCheckpoint(ctx, l, func(c *partialCheckpoint) error {
			if _, err := gguf.NewWriter(io.Discard, c.header); err != nil { // which places the tensors
				return err
			}
			for _, spans := range lists {
				sources = append(sources, c.downloadsOf(c.chunksOf(spans)))
			}
			return nil
		})
		return sources, err
	}
	return supply
}

// partialCheckpoint is a conversion whose weights may be yet to be fetched.
type partialCheckpoint struct {
	*conversion
	shards map[string]partialShard // by name; only those that are not whole
}

type partialShard struct {
	io.ReaderAt
	file    *checksum.File
	supply  *checksum.Supply
	release func()
}

func (s partialShard) Close() error {
	s.release()
	return s.file.Close()
}

func (r *resolver) withPartialCheckpoint(ctx context.Context, l location, use func(*partialCheckpoint) error) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("convert a part of %s: %w", l.name, err)
		}
	}()
	if l.revision != nil {
		if _, err := r.locateCheckpoint(ctx, l.revision); err != nil { // which fetches the settings, if they are gone
			return err
		}
	} else if !hub.IsRepo(l.name) && r.cachePath(l.name, folderRevision(l.dir)) != l.converted {
		return fmt.Errorf("%s has changed since the start; restart to use the new one", l.dir)
	}
	if err := r.verifyCheckpoint(ctx, l.dir); err != nil {
		return err
	}
	c := &partialCheckpoint{shards: map[string]partialShard{}}
	c.conversion, err = r.prepare(l.source, func(name string) (_ io.ReaderAt, _ int64, err error) {
		var supply *checksum.Supply
		if l.revision != nil {
			if supply, err = r.Hub.Supply(ctx, l.revision, name); err != nil {
				return nil, 0, err
			}
		}
		if supply == nil {
			return openIn(l.dir)(name)
		}
		file, err := supply.Open(ctx)
		if err != nil {
			return nil, 0, err
		}
		c.shards[name] = partialShard{supply.OnDemand(ctx, file), file, supply, wholefile.Use(supply.Path)}
		return c.shards[name], file.ContentBytes(), nil
	})
	if err != nil {
		return err
	}
	defer c.weights.close()
	return use(c)
}

// downloadsOf returns what the chunks read of the shards that are not whole.
func (c *partialCheckpoint) downloadsOf(chunks []chunk) (downloads []checksum.Portion) {
	spans := map[string][]checksum.Span{} // by shard
	for _, one := range chunks {
		spans[one.source.shard] = append(spans[one.source.shard], one.sourceSpans()...)
	}
	for _, name := range slices.Sorted(maps.Keys(c.shards)) {
		if len(spans[name]) > 0 {
			downloads = append(downloads, checksum.Portion{Supply: c.shards[name].supply, Spans: checksum.Merge(spans[name], 0)})
		}
	}
	return downloads
}

// fetch downloads what the chunks read, if there is room for that and for so many bytes more in dir.
func (c *partialCheckpoint) fetch(ctx context.Context, chunks []chunk, dir string, moreBytes int64) error {
	downloads := c.downloadsOf(chunks)
	for _, download := range downloads {
		moreBytes += download.MissingBytes()
	}
	if err := wholefile.CheckSpace(dir, moreBytes); err != nil {
		return fmt.Errorf("%w with --cache-dir", err)
	}
	for _, download := range downloads {
		if err := download.Provide(ctx, download.Spans...); err != nil {
			return err
		}
	}
	return nil
}

func (r *resolver) addToConversion(ctx context.Context, c *partialCheckpoint, l location, path string, spans []checksum.Span) (err error) {
	var header bytes.Buffer
	out, err := gguf.NewWriter(&header, c.header)
	if err != nil {
		return err
	}
	filler, err := checksum.OpenFiller(ctx, path, out.ContentBytes(), func() {
		r.Log.Info("waiting for another process that converts a part of the same model", "model", l.name)
	})
	if err != nil {
		return err
	}
	defer func() { err = cmp.Or(err, filler.Close()) }()
	r.noteSource(l)
	// What opening the model reads comes with the first block, since each call prepares the checkpoint anew.
	spans = append(slices.Clone(spans), checksum.Span{End: int64(header.Len()) + gguf.ReadAheadBytes})
	for _, sample := range c.header.Samples() {
		spans = append(spans, checksum.Span{Start: sample.Offset, End: sample.Offset + sample.Bytes})
	}
	missing, err := filler.Missing(spans...)
	if err != nil {
		return err
	}
	if err := c.fetch(ctx, c.chunksOf(missing), filepath.Dir(path), checksum.TotalBytes(missing)); err != nil {
		return err
	}
	status := fmt.Sprintf("converting a part of %s to %s", filepath.Base(l.name), r.recipe.name)
	task := r.Progress.Bytes(status, checksum.TotalBytes(missing))
	defer task.End()
	return c.fill(ctx, filler, header.Bytes(), checksum.Cut(missing, pieceBytes), task.Set)
}

// fill converts pieces of the GGUF file on all cores.
func (l layout) fill(ctx context.Context, filler *checksum.Filler, header []byte, pieces []checksum.Span, progress func(int64)) error {
	var taken, done atomic.Int64
	group, ctx := errgroup.WithContext(ctx)
	for range min(runtime.GOMAXPROCS(0), maxWorkers) {
		group.Go(func() error {
			var b buffers
			var blocks []byte
			for i := taken.Add(1) - 1; i < int64(len(pieces)); i = taken.Add(1) - 1 {
				piece := pieces[i]
				blocks = resize(blocks, int(piece.End-piece.Start))
				if err := l.render(&b, blocks, header, piece); err != nil {
					return err
				}
				if err := cmp.Or(filler.Put(blocks, piece.Start), ctx.Err()); err != nil {
					return err
				}
				progress(done.Add(int64(len(blocks))))
			}
			return nil
		})
	}
	return group.Wait()
}

// render makes the bytes that a whole conversion has in span.
func (l layout) render(b *buffers, dst, header []byte, span checksum.Span) error {
	clear(dst) // for the padding between tensors
	copy(dst, header[min(span.Start, int64(len(header))):])
	for _, c := range l.chunksIn(span) {
		if err := b.convert(c); err != nil {
			return err
		}
		copy(dst[max(0, c.offset-span.Start):], b.encoded[max(0, span.Start-c.offset):])
	}
	return nil
}

func (l layout) chunksOf(spans []checksum.Span) (chunks []chunk) {
	for _, span := range spans {
		chunks = append(chunks, l.chunksIn(span)...)
	}
	return chunks
}

// chunksIn returns the rows that lie in a span of the GGUF file, whole or in part. A [gguf.Writer] must have placed the tensors.
func (l layout) chunksIn(span checksum.Span) (chunks []chunk) {
	tensors := l.header.Tensors
	first := sort.Search(len(tensors), func(i int) bool { return tensors[i].Offset+tensors[i].Bytes > span.Start })
	for i := first; i < len(tensors) && tensors[i].Offset < span.End; i++ {
		t := tensors[i]
		rowBytes := int64(t.Type.RowBytes(t.Shape[0]))
		firstRow, lastRow := max(0, span.Start-t.Offset)/rowBytes, (min(span.End-t.Offset, t.Bytes)-1)/rowBytes
		for _, c := range l.copies[i].chunks(int(firstRow), int(lastRow)+1) {
			c.offset += t.Offset
			chunks = append(chunks, c)
		}
	}
	return chunks
}

// convertProjector writes a checkpoint's image encoder, which is small, whole and where a whole conversion would.
func (r *resolver) convertProjector(ctx context.Context, l location, file *gguf.File) error {
	path := ownProjector(l.converted)
	if file.Metadata[hasProjectorKey] != true || exists(path) && !r.lacksProjector(ctx, l.converted) {
		return nil
	}
	unlock, err := r.lockConversion(ctx, l)
	if err != nil {
		return err
	}
	defer unlock()
	wholefile.RemoveLeftovers(path)
	return r.withPartialCheckpoint(ctx, l, func(c *partialCheckpoint) error {
		if err := c.fetch(ctx, allChunks(c.projector.copies), filepath.Dir(path), 0); err != nil {
			return err
		}
		return r.write(ctx, c.projector, path, "converting the image encoder of "+filepath.Base(l.name))
	})
}
