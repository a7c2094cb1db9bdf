// Package outfile is the place that --output names. Results are written in a folder beside it, and take its place when
// they are whole, unless that would lose something.
package outfile

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/gofrs/flock"

	"github.com/sluice/sluice/internal/host/wholefile"
)

// File takes the results of one run.
type File struct {
	out  *os.File
	path string // with links resolved, or empty for a stream such as a pipe
	lock *flock.Flock
}

// Open checks that path can be written, and keeps other runs from it. "" and "-" are stdout.
func Open(path string) (*File, error) {
	if out, err := openStream(path); out != nil || err != nil {
		return &File{out: out}, err
	}
	f := &File{path: resolve(path)}
	if existing, err := os.OpenFile(f.path, os.O_WRONLY, 0); err == nil {
		existing.Close()
	} else if !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if err := f.takeFolder(); err != nil {
		return nil, err
	}
	_ = os.Remove(f.Draft()) // of a run that was killed
	var err error
	f.out, err = os.OpenFile(f.Draft(), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		f.Close()
		return nil, wholefile.Explain(err)
	}
	return f, nil
}

// openStream returns nil for the path of a regular file, which need not exist.
func openStream(path string) (*os.File, error) {
	if path == "" || path == "-" {
		return os.Stdout, nil
	}
	info, err := os.Stat(path)
	if err != nil {
		return nil, nil //nolint:nilerr // the caller opens it, and reports why it cannot
	}
	for _, standard := range []*os.File{os.Stdout, os.Stderr} { // the shell may have sent them to a regular file
		if opened, err := standard.Stat(); err == nil && os.SameFile(info, opened) {
			return standard, nil
		}
	}
	if info.Mode().IsRegular() && !strings.HasPrefix(path, "/dev/fd/") {
		return nil, nil
	}
	return os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
}

// resolve follows links, also to a file that does not exist yet.
func resolve(path string) string {
	const maxLinks = 40 // as in Linux, which then refuses to open the path
	for range maxLinks {
		folder, name := filepath.Split(path)
		if resolved, err := filepath.EvalSymlinks(cmp.Or(folder, ".")); err == nil {
			path = filepath.Join(resolved, name)
		}
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if !filepath.IsAbs(target) {
			target = filepath.Dir(path) + string(filepath.Separator) + target
		}
		path = target
	}
	return path
}

// takeFolder makes the run's folder and locks it. The system releases the lock of a process that dies.
func (f *File) takeFolder() error {
	if err := os.Mkdir(f.Folder(), 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return wholefile.Explain(fmt.Errorf("cannot write in %s: %w", filepath.Dir(f.path), errors.Unwrap(err)))
	}
	f.lock = flock.New(filepath.Join(f.Folder(), "lock"))
	locked, err := f.lock.TryLock()
	if err != nil {
		return wholefile.Explain(err)
	}
	held, _ := f.lock.Stat()
	named, _ := os.Stat(f.lock.Path())
	if !locked || !os.SameFile(held, named) { // a run that was just ending has deleted the lock's file
		_ = f.lock.Unlock()
		return fmt.Errorf("another run is writing %s; wait for it, or give another --output", f.path)
	}
	return nil
}

// IsStream reports whether the results go straight to a pipe, a terminal or the like. Such a File can only Write and Close.
func (f *File) IsStream() bool { return f.path == "" }

// IsStdout reports whether the results go to stdout.
func (f *File) IsStdout() bool { return f.out == os.Stdout }

// Path is the file that the results are meant for.
func (f *File) Path() string { return f.path }

// Folder holds the run's files until it has ended well. Only its owner may read it.
func (f *File) Folder() string { return f.path + ".partial" }

// Draft has the results until they are whole.
func (f *File) Draft() string { return filepath.Join(f.Folder(), "results"+filepath.Ext(f.path)) }

func (f *File) Write(data []byte) (int, error) {
	n, err := f.out.Write(data)
	return n, wholefile.Explain(err)
}

// Sync ends the writing, and returns once the draft is on the disk.
func (f *File) Sync() error { return wholefile.Explain(cmp.Or(f.out.Sync(), f.out.Close())) }

// Replace puts the draft in the place of Path.
func (f *File) Replace() error { return f.moveTo(f.path) }

// PutBeside gives the draft a free name beside Path, such as verdicts.2.csv, and returns that. A file that has the
// same bytes counts as free, so that a repeated run adds none.
func (f *File) PutBeside() (string, error) {
	extension := filepath.Ext(f.path)
	for n := 2; ; n++ {
		path := fmt.Sprintf("%s.%d%s", strings.TrimSuffix(f.path, extension), n, extension)
		if info, err := os.Lstat(path); err != nil || info.Mode().IsRegular() && areEqual(path, f.Draft()) {
			return path, f.moveTo(path)
		}
	}
}

// areEqual is false for a file that cannot be read.
func areEqual(a, b string) bool {
	var sums [2]string
	for i, path := range []string{a, b} {
		file, err := os.Open(path)
		if err != nil {
			return false
		}
		hash := sha256.New()
		_, err = io.Copy(hash, file)
		if cmp.Or(err, file.Close()) != nil {
			return false
		}
		sums[i] = string(hash.Sum(nil))
	}
	return sums[0] == sums[1]
}

func (f *File) moveTo(path string) error {
	if old, err := os.Stat(f.path); err == nil {
		_ = os.Chmod(f.Draft(), old.Mode().Perm()) // some file systems have no modes
	}
	return wholefile.Explain(os.Rename(f.Draft(), path))
}

// Close lets other runs in. It removes the folder, unless a draft or another file is left in it.
func (f *File) Close() {
	if f.out != os.Stdout && f.out != os.Stderr {
		f.out.Close()
	}
	if f.IsStream() {
		return
	}
	if draft, err := os.Stat(f.Draft()); err == nil && draft.Size() == 0 {
		_ = os.Remove(f.Draft())
	}
	err := os.Remove(f.lock.Path())
	_ = f.lock.Unlock()
	if err != nil { // Windows removes no open file
		_ = os.Remove(f.lock.Path())
	}
	_ = os.Remove(f.Folder())
}
