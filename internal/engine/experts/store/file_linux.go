package store

import (
	"os"

	"golang.org/x/sys/unix"
)

func openDirect(path string) (*os.File, error) {
	return os.OpenFile(path, os.O_RDONLY|unix.O_DIRECT, 0)
}

// dropFromPageCache keeps a second copy of what was read from competing for memory.
func dropFromPageCache(f *os.File, offset int64, bytes int) {
	_ = unix.Fadvise(int(f.Fd()), offset, int64(bytes), unix.FADV_DONTNEED) // only advice
}
