package memory

import (
	"fmt"
	"unsafe"

	"golang.org/x/sys/windows"
)

func address(b []byte) uintptr { return uintptr(unsafe.Pointer(&b[0])) }

func mapPages(bytes int) ([]byte, error) {
	start, err := windows.VirtualAlloc(0, uintptr(bytes), windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, start)), bytes), nil
}

func avoidHugePages([]byte) {}

func unmapPages(b []byte) error { return windows.VirtualFree(address(b), 0, windows.MEM_RELEASE) }

func discardPages(b []byte) error {
	if err := windows.VirtualFree(address(b), uintptr(len(b)), windows.MEM_DECOMMIT); err != nil {
		return err
	}
	_, err := windows.VirtualAlloc(address(b), uintptr(len(b)), windows.MEM_COMMIT, windows.PAGE_READWRITE)
	return err
}

func kernel32(name string) *windows.LazyProc {
	return windows.NewLazySystemDLL("kernel32.dll").NewProc(name)
}

func available() (int64, string, error) {
	var status struct { // MEMORYSTATUSEX
		length, _    uint32
		_, availPhys uint64
		_            [5]uint64
	}
	status.length = uint32(unsafe.Sizeof(status))
	if ok, _, err := kernel32("GlobalMemoryStatusEx").Call(uintptr(unsafe.Pointer(&status))); ok == 0 {
		return 0, "", fmt.Errorf("GlobalMemoryStatusEx: %w", err)
	}
	return int64(status.availPhys), "machine", nil
}

// PeakResident returns the most memory that the process has held, in bytes.
func PeakResident() (int64, bool) {
	_, peakBytes, ok := workingSet()
	return peakBytes, ok
}

// Resident returns the memory that the process holds, in bytes.
func Resident() int64 {
	bytes, _, _ := workingSet()
	return bytes
}

func workingSet() (bytes, peakBytes int64, isKnown bool) {
	var counters struct { // PROCESS_MEMORY_COUNTERS
		length, _     uint32
		peak, present uintptr
		_             [6]uintptr
	}
	counters.length = uint32(unsafe.Sizeof(counters))
	ok, _, _ := kernel32("K32GetProcessMemoryInfo").Call(
		uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&counters)), uintptr(counters.length))
	return int64(counters.present), int64(counters.peak), ok != 0
}
