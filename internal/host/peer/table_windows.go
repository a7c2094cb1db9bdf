package peer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/windows"
)

// rowLayout gives the offsets in a row of GetExtendedTcpTable.
type rowLayout struct {
	family                 uintptr
	rowBytes, addressBytes int

	localAddress, localPort, remoteAddress, remotePort, pid, created int
}

func findOwner(socket ends) (User, error) {
	for _, layout := range []rowLayout{
		{ // MIB_TCPROW_OWNER_MODULE
			family: windows.AF_INET, rowBytes: 160, addressBytes: 4,
			localAddress: 4, localPort: 8, remoteAddress: 12, remotePort: 16, pid: 20, created: 24,
		},
		{ // MIB_TCP6ROW_OWNER_MODULE
			family: windows.AF_INET6, rowBytes: 192, addressBytes: 16,
			localAddress: 0, localPort: 20, remoteAddress: 24, remotePort: 44, pid: 52, created: 56,
		},
	} {
		rows, err := layout.readRows()
		if err != nil {
			return "", fmt.Errorf("cannot list the sockets: %w", err)
		}
		for row := range slices.Chunk(rows, layout.rowBytes) {
			if layout.ends(row) == socket {
				created := windows.Filetime{
					LowDateTime:  binary.LittleEndian.Uint32(row[layout.created:]),
					HighDateTime: binary.LittleEndian.Uint32(row[layout.created+4:]),
				}
				return processUser(binary.LittleEndian.Uint32(row[layout.pid:]), created)
			}
		}
	}
	return "", errNotListed
}

func (l rowLayout) readRows() ([]byte, error) {
	const (
		ownerModuleConnections = 7 // TCP_TABLE_OWNER_MODULE_CONNECTIONS
		headerBytes            = 8 // the count of rows, and padding
	)
	getTable := windows.NewLazySystemDLL("iphlpapi.dll").NewProc("GetExtendedTcpTable")
	if err := getTable.Find(); err != nil {
		return nil, err
	}
	// A call with too little room says how much it needs, and the table may grow before the next.
	for sizeBytes := uint32(16 << 10); ; sizeBytes += sizeBytes / 4 {
		table := make([]byte, sizeBytes)
		status, _, _ := getTable.Call(uintptr(unsafe.Pointer(&table[0])), uintptr(unsafe.Pointer(&sizeBytes)), 0, l.family,
			ownerModuleConnections, 0)
		err := windows.Errno(status)
		switch {
		case status == 0:
			return table[headerBytes:][:int(binary.LittleEndian.Uint32(table))*l.rowBytes], nil
		case errors.Is(err, windows.ERROR_NOT_SUPPORTED): // a system without IPv6
			return nil, nil
		case !errors.Is(err, windows.ERROR_INSUFFICIENT_BUFFER):
			return nil, err
		}
	}
}

func (l rowLayout) ends(row []byte) ends {
	read := func(addressOffset, portOffset int) netip.AddrPort {
		address, _ := netip.AddrFromSlice(row[addressOffset:][:l.addressBytes])
		return endpoint(address, binary.BigEndian.Uint16(row[portOffset:]))
	}
	return ends{local: read(l.localAddress, l.localPort), remote: read(l.remoteAddress, l.remotePort)}
}

// processUser returns the user of the process that made a socket.
func processUser(pid uint32, socketCreated windows.Filetime) (User, error) {
	process, err := windows.OpenProcess(windows.PROCESS_QUERY_LIMITED_INFORMATION, false, pid)
	if errors.Is(err, windows.ERROR_INVALID_PARAMETER) { // it has ended, or the socket is closed and has process 0
		return "", ErrNoOwner
	}
	if err != nil {
		return "", fmt.Errorf("cannot inspect process %d, which may be another user's: %w", pid, err)
	}
	defer windows.CloseHandle(process) //nolint:errcheck // the handle is valid

	// A socket can outlive its maker, whose id then goes to a new process. The second allows for coarse clocks.
	var started, unused windows.Filetime
	if err := windows.GetProcessTimes(process, &started, &unused, &unused, &unused); err != nil {
		return "", fmt.Errorf("cannot inspect process %d: %w", pid, err)
	}
	if socketCreated != (windows.Filetime{}) && time.Duration(started.Nanoseconds()-socketCreated.Nanoseconds()) > time.Second {
		return "", ErrNoOwner
	}

	var token windows.Token
	if err := windows.OpenProcessToken(process, windows.TOKEN_QUERY, &token); err != nil {
		return "", fmt.Errorf("cannot inspect process %d, which may be another user's: %w", pid, err)
	}
	defer token.Close()
	return tokenUser(token)
}
