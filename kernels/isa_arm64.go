package kernels

import (
	"runtime"

	"golang.org/x/sys/cpu"
)

func vectorISAs() []ISA {
	if cpu.ARM64.HasASIMDDP || runtime.GOOS == "darwin" { // every Apple processor for the Mac has it
		return []ISA{NEON}
	}
	return nil
}
