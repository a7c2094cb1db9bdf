//go:build unix

package peer

import (
	"io/fs"
	"os"
	"strconv"
	"syscall"
)

// Root is the user who can read every process's memory, so that nothing can be kept from it.
const Root User = "0"

// Self returns the user of this process.
func Self() User { return User(strconv.Itoa(os.Geteuid())) }

func FileOwner(info fs.FileInfo) (owner User, known bool) {
	stat, known := info.Sys().(*syscall.Stat_t)
	if !known {
		return "", false
	}
	return User(strconv.FormatUint(uint64(stat.Uid), 10)), true
}
