package peer

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

func findOwner(socket ends) (User, error) {
	table, err := unix.SysctlRaw("net.inet.tcp.pcblist_n")
	if errors.Is(err, unix.ENOMEM) { // the table grew between the call for its size and the one for its rows
		return "", errNotListed
	}
	if err != nil {
		return "", fmt.Errorf("cannot list the sockets: %w", err)
	}
	return searchPCBList(table, socket)
}
