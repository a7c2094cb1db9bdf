package transfer

import (
	"os"

	"golang.org/x/sys/unix"
)

func defaultSegmentDir() string { return "/dev/shm" }

func reserve(file *os.File, offset, sizeBytes int64) error {
	for {
		// The runtime's own signals interrupt it.
		if err := unix.Fallocate(int(file.Fd()), 0, offset, sizeBytes); err != unix.EINTR {
			return err
		}
	}
}
