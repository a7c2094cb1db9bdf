package cores

import "golang.org/x/sys/unix"

// performanceCores returns 0 if their number is not known, as before macOS 12.
func performanceCores() int {
	count, _ := unix.SysctlUint32("hw.perflevel0.physicalcpu")
	return int(count)
}
