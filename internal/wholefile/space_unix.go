//go:build linux || darwin

package wholefile

import "golang.org/x/sys/unix"

func diskBytes(dir string) (free, total uint64, err error) {
	var disk unix.Statfs_t
	err = unix.Statfs(dir, &disk)
	return disk.Bavail * uint64(disk.Bsize), disk.Blocks * uint64(disk.Bsize), err
}
