//go:build linux || darwin

package wholefile

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

func statDisk(dir string) (disk, error) {
	var folder unix.Stat_t
	var system unix.Statfs_t
	err := errors.Join(unix.Stat(dir, &folder), unix.Statfs(dir, &system))
	return disk{fmt.Sprint(folder.Dev), system.Bavail * uint64(system.Bsize), system.Blocks * uint64(system.Bsize)}, err
}
