package broker

import (
	"fmt"
	"os"
	"path/filepath"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/host/peer"
)

// openFolder makes the data folder, keeps other users out of the queue's part of it, and locks it.
func openFolder(dir string) (*flock.Flock, error) {
	// The data folder itself keeps its mode, since it may be one that the user shares for other things.
	store := filepath.Join(dir, server.JetStreamStoreDir)
	if err := os.MkdirAll(store, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder (choose another with --data-dir): %w", err)
	}
	if err := checkPathOwners(store); err != nil {
		return nil, err
	}
	_ = os.Chmod(store, 0o700) // some file systems have no modes

	// Two servers open one store without complaint, and then lose messages.
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot lock the data folder (choose another with --data-dir): %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another process is using the data folder %s: stop it, or choose another with --data-dir", dir)
	}
	return lock, nil
}

// checkPathOwners fails if the path leads through something that another user has put into a folder like /tmp,
// where anyone can take a name first. That user could swap the store for one that they can read.
func checkPathOwners(path string) error {
	path, err := filepath.Abs(path)
	if err != nil {
		return err
	}
	for parent := filepath.Dir(path); parent != path; path, parent = parent, filepath.Dir(parent) {
		entry, err := os.Lstat(path)
		if err != nil {
			return err
		}
		folder, err := os.Stat(parent)
		if err != nil {
			return err
		}
		owner, known := peer.FileOwner(entry)
		folderOwner, _ := peer.FileOwner(folder)
		anyoneWrites := folder.Mode().Perm()&0o002 != 0
		if known && anyoneWrites && owner != peer.Self() && owner != peer.Root && owner != folderOwner {
			return fmt.Errorf("%s belongs to user %s, who could read the queue in it: choose another folder with --data-dir", path,
				owner.Name())
		}
	}
	return nil
}
