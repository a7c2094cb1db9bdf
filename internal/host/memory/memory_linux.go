package memory

import (
	"os"

	"golang.org/x/sys/unix"
)

func mapPages(bytes int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, bytes, readWrite, anonymous)
	if err == nil && bytes >= HugeFromBytes {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE) // Only advice: not every kernel has them.
	}
	return b, err
}

// avoidHugePages can fail only in a kernel that has none.
func avoidHugePages(b []byte) { _ = unix.Madvise(b, unix.MADV_NOHUGEPAGE) }

func discardPages(b []byte) error { return unix.Madvise(b, unix.MADV_DONTNEED) }

func available() (int64, string, error) { return availableIn(os.DirFS("/")) }

// PeakResident returns the most memory that the process has held, in bytes.
func PeakResident() (int64, bool) {
	// Not getrusage, whose peak is inherited from the parent across exec.
	kib, ok := readFields(os.DirFS("/"), "proc/self/status")["VmHWM:"]
	return kib << 10, ok
}

// Resident returns the memory that the process holds and the system cannot drop, in bytes.
func Resident() int64 { return readFields(os.DirFS("/"), "proc/self/status")["RssAnon:"] << 10 }
