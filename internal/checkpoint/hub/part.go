package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"sync"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// bridgeBytes is the most that is fetched needlessly to save a request. It spans a fingerprint's sample, so that a run of
// tensors takes one request, and its samples are compared with those that came earlier.
const bridgeBytes = 64 << 10

// PartPath returns the partial file for a file of the revision, or "" if it can have none. Revisions in which
// the file is the same share it.
func (r *Revision) PartPath(name string) string {
	if r.PartsDir == "" || !isHash(r.Files[name].Hash) {
		return ""
	}
	return filepath.Join(r.PartsDir, r.Files[name].Hash+checksum.PartialSuffix)
}

// Supply returns the partial file into which ranges of a file are fetched. It returns nil if the file is in [Client.Dir]
// whole, which is where it puts a file of a server that ignores ranges.
func (c *Client) Supply(ctx context.Context, r *Revision, name string) (*checksum.Supply, error) {
	if _, ok := r.Files[name]; !ok {
		return nil, &fs.PathError{Op: "fetch", Path: name, Err: fs.ErrNotExist}
	}
	supply := &checksum.Supply{Path: r.PartPath(name), Add: func(ctx context.Context, spans []checksum.Span) error {
		return c.addToPart(ctx, r, name, spans)
	}}
	if supply.Path != "" && c.MissingBytes(r, name) > 0 {
		if err := supply.Provide(ctx, checksum.Span{End: checksum.BlockBytes}); err != nil {
			return nil, err
		}
		if c.MissingBytes(r, name) > 0 {
			return supply, nil
		}
	}
	if _, err := c.Download(ctx, r, name); err != nil { // which links a blob of another revision, or says why there is no checksum
		return nil, err
	}
	checksum.RemovePartial(supply.Path)
	return nil, nil
}

func (c *Client) addToPart(ctx context.Context, r *Revision, name string, spans []checksum.Span) error {
	filler, err := checksum.OpenFiller(ctx, r.PartPath(name), r.Files[name].Bytes, func() {
		c.Log.Info("waiting for another process that downloads a part of the same file", "file", name)
	})
	if err == nil {
		err = cmp.Or(c.fill(ctx, r, name, filler, spans), filler.Close())
	}
	if _, isGone := errors.AsType[notFoundError](err); isGone {
		err = errChanged
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, errChanged):
		err = fmt.Errorf("%w; move every part to the newest revision with 'sluice pull --layers'", err)
	case errors.Is(err, checksum.ErrConflict):
		err = fmt.Errorf("%w, so the hub may have changed the file; run 'sluice pull --layers', "+
			"and if that fails too, 'sluice models rm %s --only part'", err, r.Repo)
	case errors.Is(err, io.EOF): // of a connection, which must not pass for the end of the file
		err = errors.New(err.Error())
	}
	return fmt.Errorf("download a part of %s of %s at revision %.12s: %w", name, r.Repo, r.Commit, err)
}

func (c *Client) fill(ctx context.Context, r *Revision, name string, filler *checksum.Filler, spans []checksum.Span) error {
	missing, err := filler.Missing(spans...)
	if err != nil || len(missing) == 0 {
		return err
	}
	if c.MissingBytes(r, name) > 0 {
		err := c.fetchMissing(ctx, r, name, filler, missing)
		if !errors.Is(err, errNoRanges) {
			return err
		}
		c.Log.Warn("downloading the whole file, since the server ignores requests for ranges", "file", name)
	}
	dir, err := c.Download(ctx, r, name)
	if err != nil {
		return err
	}
	return copyBlocks(ctx, filepath.Join(dir, name), filler, missing)
}

func (c *Client) fetchMissing(ctx context.Context, r *Revision, name string, filler *checksum.Filler, missing []checksum.Span) error {
	for i := range missing { // The block before is mostly there, and shows at once whether the file is still the same.
		missing[i].Start = max(0, missing[i].Start-checksum.BlockBytes)
	}
	spans := checksum.Merge(missing, bridgeBytes)
	total := checksum.TotalBytes(spans)
	task := c.startTask("downloading a part of "+name, total)
	defer task.End()
	var mu sync.Mutex
	var done int64
	fetcher := &rangeFetcher{client: c, revision: r, name: name, filler: filler, progress: func(bytes int64) {
		mu.Lock()
		defer mu.Unlock()
		done += bytes
		task.Set(done)
	}}
	err := fetcher.fetchAll(ctx, spans)
	if err == nil && total >= minProgressBytes {
		c.Log.Info("downloaded a part of a file", "file", name, "revision", fmt.Sprintf("%.12s", r.Commit),
			"size", humanize.IBytes(uint64(total)), "of", humanize.IBytes(uint64(r.Files[name].Bytes)))
	}
	return err
}

// copyBlocks fills from a whole download, for a process that already reads the partial file.
func copyBlocks(ctx context.Context, path string, filler *checksum.Filler, spans []checksum.Span) error {
	whole, err := checksum.Open(path, checksum.Refetch)
	if err != nil {
		return err
	}
	defer whole.Close()
	buffer := make([]byte, pieceBytes)
	for _, piece := range checksum.Cut(spans, pieceBytes) {
		blocks := buffer[:piece.End-piece.Start]
		if _, err := whole.ReadStored(blocks, piece.Start); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		if err := cmp.Or(filler.Put(blocks, piece.Start), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// reusable is what the partial file of a download can give to the download of the whole.
type reusable struct {
	file *checksum.File
	held []checksum.Span // that lie ahead, and are worth another request
}

// openReusable returns an empty one if there is no partial file.
func openReusable(r *Revision, name string) *reusable {
	file, err := checksum.OpenPartial(r.PartPath(name))
	if err != nil {
		return &reusable{}
	}
	u := &reusable{file: file}
	held, _ := file.Held() // what cannot be read is fetched
	for _, span := range held {
		if span.End-span.Start > bridgeBytes {
			u.held = append(u.held, span)
		}
	}
	return u
}

// copyNext appends to p what is held at its end, and returns where the next held span starts.
func (u *reusable) copyNext(ctx context.Context, p *partial) (next int64, err error) {
	for ; len(u.held) > 0 && u.held[0].Start <= p.bytes; u.held = u.held[1:] {
		buffer := make([]byte, pieceBytes)
		for end, readErr := u.held[0].End, error(nil); p.bytes < end && readErr == nil; { // from damage on, the span is fetched
			var n int
			n, readErr = u.file.ReadAt(buffer[:min(pieceBytes, end-p.bytes)], p.bytes)
			if _, err := p.Write(buffer[:n]); err != nil || ctx.Err() != nil {
				return 0, cmp.Or(err, ctx.Err())
			}
		}
	}
	if len(u.held) == 0 {
		return p.hashes.want.Bytes, nil
	}
	return u.held[0].Start, nil
}

func (u *reusable) close() {
	if u.file != nil {
		u.file.Close() // it was only read
	}
}

// ReusableBytes returns how much of [Client.MissingBytes] a download would copy from partial files.
func (c *Client) ReusableBytes(r *Revision, names ...string) (total int64) {
	for _, name := range names {
		u, begun := openReusable(r, name), r.Files[name].Bytes-c.MissingBytes(r, name)
		for _, span := range u.held {
			total += max(0, span.End-max(span.Start, begun))
		}
		u.close()
	}
	return total
}
