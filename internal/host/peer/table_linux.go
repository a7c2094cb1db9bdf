package peer

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/netip"
	"os"
	"slices"
	"strings"
)

// findOwner reads /proc. Netlink would be quicker, but sandboxes such as the systemd unit's forbid it.
func findOwner(socket ends) (User, error) {
	owner, err := "", errNotListed
	if socket.local.Addr().Is4() {
		owner, err = searchFile("/proc/self/net/tcp", procAddress(socket.local, 4), procAddress(socket.remote, 4))
	}
	if errors.Is(err, errNotListed) { // an IPv6 socket can have an IPv4 connection too
		owner, err = searchFile("/proc/self/net/tcp6", procAddress(socket.local, 16), procAddress(socket.remote, 16))
		if errors.Is(err, fs.ErrNotExist) { // a kernel without IPv6
			err = errNotListed
		}
	}
	if err == nil && standsForOthers(owner) {
		return "", errors.New("the other end of the connection belongs to a user outside this user namespace")
	}
	return User(owner), err
}

// procAddress spells an address as the kernel does: 32-bit words in the machine's byte order, and the port.
func procAddress(address netip.AddrPort, addressBytes int) string {
	var text []byte
	wide := address.Addr().As16()
	for word := range slices.Chunk(wide[16-addressBytes:], 4) {
		text = fmt.Appendf(text, "%08X", binary.NativeEndian.Uint32(word))
	}
	return fmt.Sprintf("%s:%04X", text, address.Port())
}

func searchFile(path, local, remote string) (uid string, err error) {
	file, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	return searchProcTable(file, local, remote)
}

func searchProcTable(table io.Reader, local, remote string) (uid string, err error) {
	const uidColumn, inodeColumn = 7, 9
	addresses := []byte(": " + local + " " + remote + " ")
	rows := bufio.NewScanner(table)
	for rows.Scan() {
		if !bytes.Contains(rows.Bytes(), addresses) {
			continue
		}
		// A socket that no process holds has no inode, and may be listed as root's whoever made it.
		columns := strings.Fields(rows.Text())
		if len(columns) <= inodeColumn || columns[inodeColumn] == "0" {
			return "", ErrNoOwner
		}
		return columns[uidColumn], nil
	}
	return "", cmp.Or(rows.Err(), errNotListed)
}

// standsForOthers reports whether uid is the one under which a user namespace shows all the users that it does not map.
func standsForOthers(uid string) bool {
	overflow, err := os.ReadFile("/proc/sys/kernel/overflowuid")
	if err != nil {
		overflow = []byte("65534")
	}
	if uid != strings.TrimSpace(string(overflow)) {
		return false
	}
	mapping, err := os.ReadFile("/proc/self/uid_map") // absent from a kernel without user namespaces
	return err == nil && !slices.Equal(strings.Fields(string(mapping)), []string{"0", "0", "4294967295"})
}
