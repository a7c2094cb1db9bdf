//go:build !darwin && !windows

package cores

// performanceCores is not known here. Linux tells it for each CPU; see physical.
func performanceCores() int { return 0 }
