package peer

import (
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
)

// A stranger can write a login and a job, and hang up before the server looks. Linux may then list the socket as root's.
func TestAClosedSocketHasNoOwner(t *testing.T) {
	client, server := connectedPair(t, "127.0.0.1:0", "127.0.0.1")
	client.Close()
	must(io.ReadAll(server))
	if owner, err := Owner(server.LocalAddr(), server.RemoteAddr()); !errors.Is(err, ErrNoOwner) {
		t.Errorf("%q, %v", owner, err)
	}
}

func FuzzProcTable(f *testing.F) {
	local, remote := procAddress(netip.MustParseAddrPort("127.0.0.1:4222"), 4),
		procAddress(netip.MustParseAddrPort("127.0.0.1:50000"), 4)
	f.Add("   1: 0100007F:107E 0100007F:C350 01 00000000:00000000 00:00000000 00000000  1000        0 320 1\n")
	f.Add("   1: 0100007F:107E 0100007F:C350 01\n")
	f.Add("   1: 0100007F:C350 0100007F:107E 01 00000000:00000000 00:00000000 00000000  1000        0 320 1\n")
	f.Fuzz(func(t *testing.T, table string) {
		uid, err := searchProcTable(strings.NewReader(table), local, remote)
		if err == nil && (uid == "" || !strings.Contains(table, local+" "+remote)) {
			t.Errorf("found user %q", uid)
		}
	})
}
