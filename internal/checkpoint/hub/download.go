package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// Smaller files arrive too fast for their progress to be shown.
const minProgressBytes = 8 << 20

// The hub's CDN refuses a request for more than 50 GB, so large files are fetched in ranges. Each is one request
// against the rate limit.
const defaultRangeBytes = 4 << 30

const incompleteSuffix = ".incomplete"

// Download fetches those of the named files that the cache lacks, in order, and returns the folder
// that holds them. A file appears there only once its checksum is right.
func (c *Client) Download(ctx context.Context, r *Revision, names ...string) (dir string, err error) {
	dir = c.Dir(r)
	if err := wholefile.CheckSpace(c.path(r.Repo, "blobs"), c.MissingBytes(r, names...)); err != nil {
		return "", fmt.Errorf("download %s: %w with HF_HOME", r.Repo, err)
	}
	for _, name := range names {
		if err := c.download(ctx, r, name, filepath.Join(dir, name)); err != nil {
			return "", fmt.Errorf("download %s of %s: %w", name, r.Repo, wholefile.Explain(err))
		}
	}
	if c.ref(r.Repo, "main") == r.Commit || r.IsNamed || !r.Pinned.IsZero() {
		return dir, nil
	}
	return dir, writeShared(c.path(r.Repo, "refs", "main"), []byte(r.Commit))
}

// Dir returns the folder in which Download puts the revision's files.
func (c *Client) Dir(r *Revision) string { return c.path(r.Repo, "snapshots", r.Commit) }

func (c *Client) address(r *Revision, name string) string {
	return c.Endpoint + (&url.URL{Path: "/" + r.Repo + "/resolve/" + r.Commit + "/" + name}).EscapedPath()
}

// MissingBytes returns how much of the named files is yet to be fetched.
func (c *Client) MissingBytes(r *Revision, names ...string) (total int64) {
	for _, name := range names {
		file := r.Files[name]
		blob := c.path(r.Repo, "blobs", file.Hash)
		if hasSize(filepath.Join(c.Dir(r), name), file.Bytes) || hasSize(blob, file.Bytes) {
			continue
		}
		total += file.Bytes
		if begun, err := os.Stat(blob + incompleteSuffix); err == nil {
			total -= min(begun.Size(), file.Bytes)
		}
	}
	return total
}

func (c *Client) download(ctx context.Context, r *Revision, name, link string) error {
	file, ok := r.Files[name]
	if !ok {
		return errors.New("the repository has no such file")
	}
	if hasSize(link, file.Bytes) {
		return nil
	}
	if !isHash(file.Hash) {
		// The hub masks the checksums of a gated repository.
		return errors.New("the hub gave no checksum; if the repository is gated, accept its terms and set HF_TOKEN")
	}
	unlock, err := wholefile.Lock(ctx, filepath.Join(c.CacheDir, ".locks", folderName(r.Repo), file.Hash+".lock"), func() {
		c.Log.Info("waiting for another process that downloads the same file", "file", name)
	})
	if err != nil {
		return err
	}
	defer unlock()
	if hasSize(link, file.Bytes) {
		return nil
	}
	blob := c.path(r.Repo, "blobs", file.Hash)
	if !hasSize(blob, file.Bytes) {
		if err := c.fetchBlob(ctx, r, name, blob); err != nil {
			return err
		}
		checksum.RemovePartial(r.PartPath(name))
	}
	return linkBlob(blob, link)
}

func hasSize(path string, bytes int64) bool {
	info, err := os.Stat(path)
	return err == nil && !info.IsDir() && info.Size() == bytes
}

func linkBlob(blob, link string) error {
	if err := os.MkdirAll(filepath.Dir(link), 0o755); err != nil {
		return err
	}
	os.Remove(link) // if there is one, it is broken
	relative, err := filepath.Rel(filepath.Dir(link), blob)
	if err == nil && os.Symlink(relative, link) == nil {
		if _, err := os.Lstat(link); err == nil { // Wine reports success, and makes none.
			return nil
		}
	}
	// Windows lets few users make links.
	_ = checksum.MoveSidecar(blob, link) // a file without one is read unchecked
	return os.Rename(blob, link)
}

func (c *Client) startTask(label string, bytes int64) *progress.Task {
	if bytes < minProgressBytes {
		return progress.Reporter{}.Bytes(label, bytes)
	}
	return c.Progress.Bytes(label, bytes)
}

// fetchBlob downloads to blob, carrying on from what an earlier run left, and copying what a part has fetched.
func (c *Client) fetchBlob(ctx context.Context, r *Revision, name, blob string) error {
	file, address := r.Files[name], c.address(r, name)
	if err := os.MkdirAll(filepath.Dir(blob), 0o755); err != nil {
		return err
	}
	out, err := os.OpenFile(blob+incompleteSuffix, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return err
	}
	defer out.Close()
	p := &partial{out: out, hashes: newHashes(file), task: c.startTask("downloading "+name, file.Bytes)}
	defer p.task.End()
	p.bytes, err = io.Copy(p.hashes, out)
	if err != nil {
		return err
	}
	part := openReusable(r, name)
	defer part.close()
	// A wrong checksum gets one fresh start, since the earlier run's or the part's bytes may have been the cause.
	for range 2 {
		for p.bytes < file.Bytes {
			next, err := part.copyNext(ctx, p)
			if err == nil && p.bytes < next {
				err = c.retry(ctx, func() error { return c.fetchNext(ctx, address, p, next) })
			}
			if err != nil {
				return err
			}
		}
		if p.hashes.match() {
			if err := errors.Join(out.Sync(), out.Close(), checksum.WriteSidecar(blob, p.hashes.blocks.Finish())); err != nil {
				return err
			}
			return os.Rename(out.Name(), blob)
		}
		if part.file != nil {
			c.Log.Warn("the file does not match the hub's checksum, so the layers that a part fetched of it may be wrong; "+
				"restart such parts once this download is done", "file", name)
		}
		part.held = nil
		if err := p.restart(); err != nil {
			return err
		}
	}
	return errors.New("its checksum was wrong twice; check HF_ENDPOINT and any proxy, then run again")
}

// fetchNext makes one request, for the next range of the file, which ends by limit.
func (c *Client) fetchNext(ctx context.Context, address string, p *partial, limit int64) error {
	furthest := max(p.furthest, p.bytes)
	end := min(p.bytes+cmp.Or(c.RangeBytes, defaultRangeBytes), limit)
	span := ""
	if p.bytes > 0 || end < p.hashes.want.Bytes {
		span = fmt.Sprintf("%d-%d", p.bytes, end-1)
	}
	err := c.get(ctx, address, span, func(response *http.Response) error {
		if response.StatusCode != http.StatusPartialContent { // the server sends it all
			end = p.hashes.want.Bytes
			if err := p.restart(); err != nil {
				return err
			}
		}
		_, err := io.CopyBuffer(p, io.LimitReader(response.Body, end-p.bytes), make([]byte, 1<<20))
		if err == nil && p.bytes < end {
			return transientError{error: io.ErrUnexpectedEOF}
		}
		return err
	})
	p.furthest = max(furthest, p.bytes)
	if transient, ok := errors.AsType[transientError](err); ok {
		transient.progressed = p.furthest > furthest
		return transient
	}
	return err
}

// partial is a file being downloaded, with the hashes of what it holds so far.
type partial struct {
	out             *os.File
	hashes          *hashes
	bytes, furthest int64
	task            *progress.Task
}

func (p *partial) Write(data []byte) (int, error) {
	n, err := p.out.WriteAt(data, p.bytes)
	_, _ = p.hashes.Write(data[:n]) // never fails
	p.bytes += int64(n)
	p.task.Set(p.bytes)
	return n, err
}

func (p *partial) restart() error {
	p.bytes = 0
	p.hashes = newHashes(p.hashes.want)
	return p.out.Truncate(0)
}
