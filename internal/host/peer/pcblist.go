//go:build darwin || linux

package peer

import (
	"encoding/binary"
	"net/netip"
	"strconv"
)

// macOS's table of sockets is a header and then records, each of which starts with its length and kind and is padded to
// 8 bytes. A socket has an xinpcb_n, then an xsocket_n, then others. XNU packs these structs to 4 bytes.
// Linux builds this file only to test it.
const (
	pcbListHeaderBytes = 24

	inpcbKind          = 0x10
	inpcbRemotePort    = 16
	inpcbLocalPort     = 18
	inpcbVersionFlags  = 44
	inpcbRemoteAddress = 48
	inpcbLocalAddress  = 64
	inpcbIsIPv4        = 0x1

	socketKind     = 0x1
	socketProtocol = 36
	socketUID      = 64
	protocolTCP    = 6
)

func searchPCBList(table []byte, socket ends) (User, error) {
	matched := false
	for offset := pcbListHeaderBytes; offset+8 <= len(table); {
		length, kind := binary.LittleEndian.Uint32(table[offset:]), binary.LittleEndian.Uint32(table[offset+4:])
		// The header comes again at the end, with a count where a record has its kind. It is too short to pass for one.
		if length < 8 || int64(length) > int64(len(table)-offset) {
			break
		}
		record := table[offset:][:length]
		offset += (len(record) + 7) &^ 7
		switch {
		case kind == inpcbKind:
			matched = len(record) >= inpcbLocalAddress+16 && inpcbEnds(record) == socket
		case kind == socketKind && matched:
			// Without a socket behind it, the record is all zeros, which would read as root.
			if len(record) < socketUID+4 || binary.LittleEndian.Uint32(record[socketProtocol:]) != protocolTCP {
				return "", ErrNoOwner
			}
			return User(strconv.FormatUint(uint64(binary.LittleEndian.Uint32(record[socketUID:])), 10)), nil
		}
	}
	return "", errNotListed
}

func inpcbEnds(record []byte) ends {
	read := func(addressOffset, portOffset int) netip.AddrPort {
		address := netip.AddrFrom16([16]byte(record[addressOffset:]))
		if record[inpcbVersionFlags]&inpcbIsIPv4 != 0 {
			address = netip.AddrFrom4([4]byte(record[addressOffset+12:]))
		}
		return endpoint(address, binary.BigEndian.Uint16(record[portOffset:]))
	}
	return ends{local: read(inpcbLocalAddress, inpcbLocalPort), remote: read(inpcbRemoteAddress, inpcbRemotePort)}
}
