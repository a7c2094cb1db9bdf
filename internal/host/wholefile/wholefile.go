// Package wholefile makes files that appear whole or not at all, also when several processes
// want the same one.
package wholefile

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

// Lock takes the lock at path, making its folder if needed. If another process holds it, Lock
// calls waiting once and waits. The system releases the lock of a process that dies.
func Lock(ctx context.Context, path string, waiting func()) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, Explain(err)
	}
	lock := flock.New(path, flock.SetPermissions(0o664))
	locked, err := lock.TryLock()
	if err == nil && !locked {
		waiting()
		_, err = lock.TryLockContext(ctx, 50*time.Millisecond)
	}
	if err != nil {
		return nil, Explain(err)
	}
	return func() { _ = lock.Unlock() }, nil // closing the file unlocks it in any case
}

// Write fills a temporary file beside path, syncs it, and renames it to path. A failure leaves
// path as it was. Only a process that is killed leaves its temporary file; see RemoveLeftovers.
func Write(path string, fill func(io.Writer) error) error { return WriteMode(path, Public, fill) }

// WriteBytes is Write for content that is at hand.
func WriteBytes(path string, content []byte) error {
	return Write(path, func(w io.Writer) error {
		_, err := w.Write(content)
		return err
	})
}

// The modes of a file that anyone may read, and of one that reveals its owner's prompts.
const (
	Public  os.FileMode = 0o644
	Private os.FileMode = 0o600
)

// WriteMode is Write for a file of the given mode.
func WriteMode(path string, mode os.FileMode, fill func(io.Writer) error) (err error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s exists and is not a regular file; name a file to write", path)
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return Explain(err)
	}
	file, err := os.CreateTemp(filepath.Dir(path), filepath.Base(path)+".*.partial")
	if err != nil {
		return Explain(err)
	}
	defer func() {
		if err != nil {
			file.Close()
			os.Remove(file.Name())
			err = Explain(err)
		}
	}()
	buffered := bufio.NewWriterSize(file, 64<<10)
	if err := fill(buffered); err != nil {
		return err
	}
	_ = file.Chmod(mode) // some file systems have no modes
	if err := cmp.Or(buffered.Flush(), file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

// RemoveLeftovers deletes the temporary files of killed writers of path. The caller must hold a
// lock that every writer of path takes.
func RemoveLeftovers(path string) {
	dir := filepath.Dir(path)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if ok, _ := filepath.Match(filepath.Base(path)+".*.partial", entry.Name()); ok {
			os.Remove(filepath.Join(dir, entry.Name()))
		}
	}
}

// Explain adds what to do to the error of a full disk, and returns any other as it is.
func Explain(err error) error {
	const windowsDiskFull = syscall.Errno(112)
	if errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) ||
		runtime.GOOS == "windows" && errors.Is(err, windowsDiskFull) {
		return fmt.Errorf("%w; free some space, or choose a folder on another disk", err)
	}
	return err
}
