package memory

import (
	"encoding/binary"
	"fmt"
	"os"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

func mapPages(bytes int) ([]byte, error) { return unix.Mmap(-1, 0, bytes, readWrite, anonymous) }

func avoidHugePages([]byte) {}

// discardPages maps fresh pages over b: madvise neither zeroes nor frees at once here.
func discardPages(b []byte) error {
	_, err := unix.MmapPtr(-1, 0, unsafe.Pointer(&b[0]), uintptr(len(b)), readWrite, anonymous|unix.MAP_FIXED)
	return err
}

// available adds the pages that are free, that cache files, and that can be purged.
func available() (int64, string, error) {
	var pages int64
	for _, name := range []string{"vm.page_free_count", "vm.page_pageable_external_count", "vm.page_purgeable_count"} {
		raw, err := unix.SysctlRaw(name)
		if err != nil {
			return 0, "", fmt.Errorf("sysctl %s: %w", name, err)
		}
		var count [8]byte // The counters have 4 or 8 bytes, by release.
		copy(count[:], raw)
		pages += int64(binary.LittleEndian.Uint64(count[:]))
	}
	return pages * int64(os.Getpagesize()), "machine", nil
}

// PeakResident returns the most memory that the process has held, in bytes.
func PeakResident() (int64, bool) {
	var usage unix.Rusage
	if err := unix.Getrusage(unix.RUSAGE_SELF, &usage); err != nil {
		return 0, false
	}
	return usage.Maxrss, true
}

// Resident returns the memory that the process holds, in bytes, or zero if that is not known.
func Resident() int64 {
	const callPIDInfo, flavorTaskInfo = 2, 4 // of sys/proc_info.h; without cgo, libproc's proc_pidinfo is out of reach
	var info struct {                        // proc_taskinfo
		_, residentBytes int64
		_                [80]byte
	}
	_, _, errno := syscall.Syscall6(syscall.SYS_PROC_INFO, callPIDInfo, uintptr(os.Getpid()), flavorTaskInfo, 0,
		uintptr(unsafe.Pointer(&info)), unsafe.Sizeof(info))
	if errno != 0 {
		return 0
	}
	return info.residentBytes
}
