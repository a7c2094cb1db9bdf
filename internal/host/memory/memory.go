// Package memory maps memory outside the Go heap, and tells how much of it the
// machine, or the cgroup that confines the process, has left.
package memory

import (
	"fmt"
	"os"
	"unsafe"
)

const (
	// HugePageBytes is the usual size of a huge page.
	HugePageBytes = 2 << 20
	// HugeFromBytes is the size from which Map asks for huge pages. Below it,
	// rounding up to them would waste a noticeable share.
	HugeFromBytes = 8 << 20
)

// Map returns zeroed, page-aligned memory that the garbage collector does not
// see. It takes room only where it is touched. The caller must Unmap it.
func Map(bytes int) ([]byte, error) {
	if bytes < 0 {
		return nil, fmt.Errorf("map %d bytes of memory: the size is negative", bytes)
	}
	if bytes == 0 {
		return nil, nil
	}
	b, err := mapPages(bytes)
	if err != nil {
		return nil, fmt.Errorf("map %s of memory: %w", FormatSize(int64(bytes)), err)
	}
	return b, nil
}

// MapSparse is Map for memory of which only a part may ever be touched. It has no huge pages, which would round that part up.
func MapSparse(bytes int) ([]byte, error) {
	b, err := Map(bytes)
	if len(b) > 0 {
		avoidHugePages(b)
	}
	return b, err
}

// Unmap frees a slice exactly as Map returned it.
func Unmap(b []byte) error {
	if cap(b) == 0 {
		return nil
	}
	return unmapPages(b[:cap(b)])
}

// Discard gives the whole pages inside b, a part of a mapping, back to the
// system. They read as zero when they are next touched.
func Discard(b []byte) {
	page := os.Getpagesize()
	skip := int(-uintptr(unsafe.Pointer(unsafe.SliceData(b))) & uintptr(page-1))
	if len(b) < skip+page {
		return
	}
	b = b[skip:]
	b = b[:len(b)/page*page]
	if err := discardPages(b); err != nil {
		clear(b) // Locked pages cannot be given back, but callers count on the zeros.
	}
}

// MakeSparse gives all of a mapping back to the system, and leaves it as MapSparse returns one.
func MakeSparse(b []byte) {
	if len(b) > 0 {
		avoidHugePages(b)
		Discard(b)
	}
}

// Available returns how many more bytes the process can use without swapping
// or being killed, and what sets that bound: "machine" or "cgroup". Page cache
// that the system can drop counts as available.
func Available() (bytes int64, source string, err error) {
	bytes, source, err = available()
	if err != nil {
		return 0, "", fmt.Errorf("find the free memory (set --memory instead): %w", err)
	}
	return bytes, source, nil
}
