package kv

import (
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/host/wholefile"
)

// A page's file is storeMagic, the hash that is also its name, the page, and the XXH3 of all that
// (little-endian). The checksum makes syncing needless: a torn file is a miss.
const (
	storeMagic     = "SLKVPG\x00\x01" // ends with the version
	fileOverhead   = len(storeMagic) + len(Key{}) + 8
	pageSuffix     = ".page"
	unfinishedFile = "unfinished"
	usedFile       = "used" // a uint64 that is at least the bytes of all pages
	lockFile       = "lock"
	// A full store is cut by 1/slackDivisor of its limit, so that it is seldom listed.
	slackDivisor = 10
)

// Store keeps whole pages in a folder, which other processes and models may share. The pages that were
// used longest ago make room for new ones. It is safe for concurrent use.
type Store struct {
	dir, model            string
	fileBytes, limitBytes int64
}

// OpenStore makes dir private to the user, and cuts it to limitBytes. model is the fingerprint of the weights.
func OpenStore(ctx context.Context, dir, model string, pageBytes int, limitBytes int64) (*Store, error) {
	s := &Store{dir: dir, model: model, fileBytes: int64(pageBytes + fileOverhead), limitBytes: limitBytes}
	if s.Capacity() == 0 {
		size := memory.FormatSize
		return nil, fmt.Errorf("%s is too small: a page of this model takes %s", size(limitBytes), size(s.fileBytes))
	}
	if err := os.MkdirAll(filepath.Dir(dir), 0o755); err != nil {
		return nil, err
	}
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, err
	}
	if err := os.Chmod(dir, 0o700); err != nil { // which fails for another user's folder
		return nil, err
	}
	return s, s.locked(ctx, func() error {
		used, err := s.cutTo(limitBytes)
		return errors.Join(err, s.setUsed(used))
	})
}

// Capacity is the number of pages that fit for certain.
func (s *Store) Capacity() int { return int(s.afterCutBytes() / s.fileBytes) }

func (s *Store) afterCutBytes() int64 { return s.limitBytes - s.limitBytes/slackDivisor }

func (s *Store) file(key Key) (path string, header []byte) {
	name := Root(s.model, string(key[:]))
	return filepath.Join(s.dir, hex.EncodeToString(name[:])+pageSuffix), append([]byte(storeMagic), name[:]...)
}

func (s *Store) Has(key Key) bool {
	path, _ := s.file(key)
	_, err := os.Stat(path)
	return err == nil
}

// Load writes a page to w. What it wrote is valid only if it returns nil. A damaged file is deleted.
func (s *Store) Load(key Key, w io.Writer) error {
	path, header := s.file(key)
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	hash, found, sum := xxh3.New(), make([]byte, len(header)), make([]byte, 8)
	if _, err = io.ReadFull(io.TeeReader(file, hash), found); err == nil {
		_, err = io.CopyN(io.MultiWriter(w, hash), file, s.fileBytes-int64(fileOverhead))
	}
	if err == nil {
		_, err = io.ReadFull(file, sum)
	}
	isShort := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if isShort || err == nil && (!slices.Equal(found, header) || binary.LittleEndian.Uint64(sum) != hash.Sum64()) {
		file.Close()
		os.Remove(path)
		return fmt.Errorf("%s was damaged, and is deleted", path)
	}
	return err
}

// Save sets a page's time of last use. If the store lacks the page, it reads the bytes from page and writes them.
func (s *Store) Save(ctx context.Context, key Key, usedAt time.Time, page io.Reader) error {
	path, header := s.file(key)
	if os.Chtimes(path, usedAt, usedAt) == nil {
		return nil
	}
	return wholefile.Explain(s.locked(ctx, func() error {
		if err := s.makeRoom(); err != nil {
			return err
		}
		unfinished := filepath.Join(s.dir, unfinishedFile)
		defer os.Remove(unfinished)
		if err := s.write(unfinished, header, page); err != nil {
			return err
		}
		if err := os.Chtimes(unfinished, usedAt, usedAt); err != nil {
			return err
		}
		return os.Rename(unfinished, path)
	}))
}

func (s *Store) write(path string, header []byte, page io.Reader) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	hash := xxh3.New()
	both := io.MultiWriter(file, hash)
	if _, err = both.Write(header); err == nil {
		_, err = io.CopyN(both, page, s.fileBytes-int64(fileOverhead))
	}
	if err == nil {
		err = binary.Write(file, binary.LittleEndian, hash.Sum64())
	}
	return errors.Join(err, file.Close())
}

// locked keeps other writers out. Readers need no lock, since files appear whole.
func (s *Store) locked(ctx context.Context, do func() error) error {
	if _, err := os.Stat(s.dir); err != nil {
		if err := os.MkdirAll(s.dir, 0o700); err != nil { // the user emptied the cache
			return err
		}
	}
	unlock, err := wholefile.Lock(ctx, filepath.Join(s.dir, lockFile), func() {})
	if err != nil {
		return err
	}
	defer unlock()
	return do()
}

// makeRoom counts a page before it is written, so that a crash leaves the count too high, not too low.
func (s *Store) makeRoom() (err error) {
	used := s.limitBytes
	if text, _ := os.ReadFile(filepath.Join(s.dir, usedFile)); len(text) == 8 {
		used = int64(min(binary.LittleEndian.Uint64(text), uint64(s.limitBytes)))
	}
	if used+s.fileBytes > s.limitBytes {
		used, err = s.cutTo(s.afterCutBytes() - s.fileBytes)
		if err != nil {
			return err
		}
	}
	return s.setUsed(used + s.fileBytes)
}

func (s *Store) setUsed(bytes int64) error {
	return os.WriteFile(filepath.Join(s.dir, usedFile), binary.LittleEndian.AppendUint64(nil, uint64(bytes)), 0o600)
}

// cutTo deletes the pages that were used longest ago, and returns the size of the rest.
func (s *Store) cutTo(bytes int64) (used int64, err error) {
	entries, err := os.ReadDir(s.dir)
	var pages []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && filepath.Ext(entry.Name()) == pageSuffix {
			pages, used = append(pages, info), used+info.Size()
		}
	}
	slices.SortFunc(pages, func(a, b fs.FileInfo) int { return a.ModTime().Compare(b.ModTime()) })
	for ; used > bytes && err == nil; pages = pages[1:] {
		if err = os.Remove(filepath.Join(s.dir, pages[0].Name())); err == nil || errors.Is(err, fs.ErrNotExist) {
			used, err = used-pages[0].Size(), nil
		}
	}
	return used, err
}
