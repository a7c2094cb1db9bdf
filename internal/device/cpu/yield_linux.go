package cpu

import "golang.org/x/sys/unix"

// yieldCore lets a thread run that waits for this core.
func yieldCore() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
