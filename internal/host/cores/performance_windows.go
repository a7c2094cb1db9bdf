package cores

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

// performanceCores returns 0 if their number is not known.
func performanceCores() int {
	const relationProcessorCore = 0
	records := make([]byte, 64<<10) // for over a thousand cores
	size := uint32(len(records))
	ok, _, _ := windows.NewLazySystemDLL("kernel32.dll").NewProc("GetLogicalProcessorInformationEx").
		Call(relationProcessorCore, uintptr(unsafe.Pointer(&records[0])), uintptr(unsafe.Pointer(&size)))
	if ok == 0 {
		return 0
	}
	return countHighestClass(records[:size])
}
