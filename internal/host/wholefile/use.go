package wholefile

import (
	"os"

	"github.com/gofrs/flock"
)

// Use marks a file as in use until release, for [IsBusy] in any process. On a file system without locks it does nothing.
func Use(path string) (release func()) {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	_, _ = lock.TryRLock() // the file is as good without the mark
	return func() { _ = lock.Unlock() }
}

// Mark is [Use] of an empty file that stands for others, which may be missing or get replaced. It makes the file, if its folder exists.
func Mark(path string) (release func()) {
	lock := flock.New(path, flock.SetPermissions(0o600)) // whoever can open it can hold it
	_, _ = lock.TryRLock()                               // as in Use
	return func() { _ = lock.Unlock() }
}

// IsBusy reports whether a process has called [Use], [Mark] or [Lock] on the file, and not released it.
func IsBusy(path string) bool {
	lock := flock.New(path, flock.SetFlag(os.O_RDONLY))
	locked, err := lock.TryLock()
	_ = lock.Unlock() // closing the file unlocks it in any case
	return err == nil && !locked
}
