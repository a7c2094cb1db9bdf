package hub

import (
	"context"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/progress"
)

// hashes digests a file in two ways: with the hub's hash of the whole, and with the checksums of its
// blocks, by which later reads are checked.
type hashes struct {
	want   File
	whole  hash.Hash
	blocks checksum.Builder
}

func newHashes(want File) *hashes {
	if sha256Pattern.MatchString(want.Hash) {
		return &hashes{want: want, whole: sha256.New()}
	}
	h := &hashes{want: want, whole: sha1.New()}
	fmt.Fprintf(h.whole, "blob %d\x00", want.Bytes)
	return h
}

func (h *hashes) Write(p []byte) (int, error) {
	h.whole.Write(p)
	return h.blocks.Write(p)
}

func (h *hashes) match() bool { return hex.EncodeToString(h.whole.Sum(nil)) == h.want.Hash }

func isHash(text string) bool {
	return sha1Pattern.MatchString(text) || sha256Pattern.MatchString(text)
}

// blobOf returns the blob that a snapshot's file links to, or else path itself.
func blobOf(path string) (blob string, isLinked bool) {
	target, err := checksum.LinkTarget(path)
	if err != nil || filepath.Base(filepath.Dir(target)) != "blobs" || !isHash(filepath.Base(target)) {
		return path, false
	}
	return target, true
}

// Verify checks a whole file by its checksums. One that another tool put in a cache has none yet. It is checked
// by its blob's name, which is the hub's hash, and then gets them. A file with neither passes. It uses no network.
func (c *Client) Verify(ctx context.Context, path string) error {
	info, err := os.Stat(path)
	if err != nil || !info.Mode().IsRegular() {
		return err
	}
	want := File{Bytes: info.Size()}
	blob, isLinked := blobOf(path)
	if isLinked {
		want.Hash = filepath.Base(blob)
	}
	return c.verify(ctx, path, want)
}

// EnsureChecksums is Verify for a file that is about to be read through its checksums: it skips one that has them.
func (c *Client) EnsureChecksums(ctx context.Context, path string) error {
	_, isLinked := blobOf(path)
	if !isLinked {
		return nil
	}
	file, err := checksum.Open(path, checksum.Refetch)
	if err == nil {
		file.Close()
		if file.HasTable() {
			return nil
		}
	}
	return c.Verify(ctx, path)
}

// verify checks a file by its checksums, or else by want's hash if it has one.
func (c *Client) verify(ctx context.Context, path string, want File) error {
	task := c.startTask("checking "+filepath.Base(path), want.Bytes)
	defer task.End()
	file, err := checksum.Open(path, checksum.Refetch)
	if err == nil {
		if file.HasTable() {
			err = file.Verify(ctx, task.Set)
		}
		file.Close() // before verifyHash replaces the sidecar, which Windows refuses while it is open
	}
	// The damage may be in the sidecar, so the hub's hash decides.
	isUndecided := err == nil && !file.HasTable() || errors.Is(err, checksum.ErrDamaged)
	if isUndecided && isHash(want.Hash) {
		return verifyHash(ctx, path, want, task)
	}
	return err
}

func verifyHash(ctx context.Context, path string, want File, task *progress.Task) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	const stepBytes = 16 << 20
	h := newHashes(want)
	for done := int64(0); done < want.Bytes; done += stepBytes {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := io.Copy(h, io.LimitReader(file, stepBytes))
		if err != nil {
			return err
		}
		task.Set(done + n)
	}
	if !h.match() {
		return checksum.Refetch.Damaged("it does not match the hub's hash")
	}
	blob, _ := blobOf(path)
	_ = checksum.WriteSidecar(blob, h.blocks.Finish()) // a cache may be read-only
	return nil
}

// DiscardDamaged checks those of the named files that the cache has, and deletes the damaged ones, so that
// Download fetches them again.
func (c *Client) DiscardDamaged(ctx context.Context, r *Revision, names ...string) error {
	for _, name := range names {
		want, ok := r.Files[name]
		if !ok {
			continue
		}
		paths := []string{filepath.Join(c.Dir(r), name)}
		if isHash(want.Hash) {
			paths = append(paths, c.path(r.Repo, "blobs", want.Hash))
		}
		if err := c.discardIfDamaged(ctx, paths, want); err != nil {
			return fmt.Errorf("check %s of %s: %w", name, r.Repo, err)
		}
	}
	return nil
}

// discardIfDamaged takes the paths under which the cache may hold one file.
func (c *Client) discardIfDamaged(ctx context.Context, paths []string, want File) error {
	var damaged os.FileInfo
	for _, path := range paths {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if info.Size() == want.Bytes && !os.SameFile(info, damaged) {
			err := c.verify(ctx, path, want)
			if !errors.Is(err, checksum.ErrDamaged) {
				return err
			}
		}
		if damaged == nil {
			c.Log.Warn("fetching a damaged file again", "file", path)
		}
		damaged = info
		if err := removeIfSame(path, damaged); err != nil {
			return err
		}
	}
	return nil
}

// removeIfSame spares a file that another process has fetched again meanwhile.
func removeIfSame(path string, checked os.FileInfo) error {
	now, err := os.Stat(path)
	if err == nil && os.SameFile(now, checked) && now.ModTime().Equal(checked.ModTime()) {
		return os.Remove(path)
	}
	return nil
}
