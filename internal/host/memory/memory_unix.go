//go:build linux || darwin

package memory

import "golang.org/x/sys/unix"

const (
	readWrite = unix.PROT_READ | unix.PROT_WRITE
	anonymous = unix.MAP_PRIVATE | unix.MAP_ANON | unix.MAP_NORESERVE
)

func unmapPages(b []byte) error { return unix.Munmap(b) }
