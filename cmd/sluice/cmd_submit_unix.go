//go:build unix

package main

import (
	"errors"

	"golang.org/x/sys/unix"
)

// waitForClosedOutput returns true once standard output is a pipe with no reader, and false if it cannot tell.
func waitForClosedOutput() bool {
	output := []unix.PollFd{{Fd: int32(unix.Stdout)}}
	for {
		if _, err := unix.Poll(output, -1); !errors.Is(err, unix.EINTR) {
			return output[0].Revents == unix.POLLERR // a terminal that hung up has POLLHUP too
		}
	}
}
