//go:build darwin || linux

package peer

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"testing"
)

// These spell out XNU's structs field by field, so that the test does not share the parser's offsets.
type (
	xinpgen struct {
		Length, Count           uint32
		Generation, SocketsMade uint64
	}
	xinpcb struct {
		Length, Kind                   uint32
		Handle                         uint64
		RemotePort, LocalPort          [2]byte
		PCB, Generation                uint64
		Flags, Flow                    uint32
		VersionFlags, TTL, Protocol, _ uint8
		RemoteAddress, LocalAddress    [16]byte
		TOS                            uint32
		IPv6                           [12]byte
		FlowHash, MoreFlags            uint32
	}
	xsocket struct {
		Length, Kind                                  uint32
		Handle                                        uint64
		Type, _                                       uint16
		Options                                       uint32
		Linger, State                                 uint16
		PCB                                           uint64
		Protocol, Family                              uint32
		Queued, Incomplete, Limit, Timeout, Error, _  uint16
		Group, UrgentMark, UID, LastPID, EffectivePID uint32
	}
)

func between(local, remote string) ends {
	return ends{netip.MustParseAddrPort(local), netip.MustParseAddrPort(remote)}
}

func appendSocket(table []byte, socket ends, protocol, uid uint32) []byte {
	pcb := xinpcb{Length: 104, Kind: 0x10, VersionFlags: 2, LocalAddress: socket.local.Addr().As16(),
		RemoteAddress: socket.remote.Addr().As16()}
	if socket.local.Addr().Is4() {
		pcb.VersionFlags = 1
		clear(pcb.LocalAddress[:12])
		clear(pcb.RemoteAddress[:12])
	}
	binary.BigEndian.PutUint16(pcb.LocalPort[:], socket.local.Port())
	binary.BigEndian.PutUint16(pcb.RemotePort[:], socket.remote.Port())
	table = must(binary.Append(table, binary.LittleEndian, pcb))
	table = must(binary.Append(table, binary.LittleEndian, xsocket{Length: 76, Kind: 1, Protocol: protocol, UID: uid, LastPID: 9}))
	table = append(table, 0, 0, 0, 0)
	return must(binary.Append(table, binary.LittleEndian, [8]uint32{32, 2})) // its receive buffer
}

func samplePCBList() []byte {
	header := must(binary.Append(nil, binary.LittleEndian, xinpgen{Length: 24, Count: 1}))
	table := appendSocket(header, between("127.0.0.1:4222", "127.0.0.1:50000"), 6, 501)
	table = appendSocket(table, between("127.0.0.1:50000", "127.0.0.1:4222"), 6, 502)
	table = appendSocket(table, between("[::1]:50000", "[::1]:4222"), 6, 503)
	table = appendSocket(table, between("127.0.0.1:50001", "127.0.0.1:4222"), 0, 0)
	return append(table, header...)
}

func TestPCBList(t *testing.T) {
	for socket, want := range map[ends]struct {
		owner User
		err   error
	}{
		between("127.0.0.1:4222", "127.0.0.1:50000"): {"501", nil},
		between("127.0.0.1:50000", "127.0.0.1:4222"): {"502", nil},
		between("[::1]:50000", "[::1]:4222"):         {"503", nil},
		between("127.0.0.1:50001", "127.0.0.1:4222"): {"", ErrNoOwner},
		between("127.0.0.2:50000", "127.0.0.1:4222"): {"", errNotListed},
	} {
		if owner, err := searchPCBList(samplePCBList(), socket); owner != want.owner || !errors.Is(err, want.err) {
			t.Errorf("%v: %q, %v; want %v", socket, owner, err, want)
		}
	}
}

func FuzzPCBList(f *testing.F) {
	for length := 0; length < len(samplePCBList()); length += 50 {
		f.Add(samplePCBList()[:length])
	}
	f.Fuzz(func(t *testing.T, table []byte) {
		if owner, err := searchPCBList(table, between("[::1]:50000", "[::1]:4222")); (owner == "") != (err != nil) {
			t.Errorf("%q, %v", owner, err)
		}
	})
}
