package peer

import (
	"errors"
	"net"
	"strconv"
	"testing"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func connectedPair(t testing.TB, listenAddress, host string) (client, server net.Conn) {
	listener, err := net.Listen("tcp", listenAddress)
	if err != nil && host == "::1" {
		t.Skip("this machine has no IPv6 loopback:", err)
	}
	defer must(listener, err).Close()
	client = must(net.Dial("tcp", net.JoinHostPort(host, strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))))
	server = must(listener.Accept())
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestBothEndsOfOurOwnConnectionAreOurs(t *testing.T) {
	for name, addresses := range map[string][2]string{
		"IPv4":                   {"127.0.0.1:0", "127.0.0.1"},
		"IPv6":                   {"[::1]:0", "::1"},
		"IPv4 to an IPv6 socket": {":0", "127.0.0.1"},
	} {
		t.Run(name, func(t *testing.T) {
			client, server := connectedPair(t, addresses[0], addresses[1])
			for _, conn := range []net.Conn{client, server} {
				if owner, err := Owner(conn.LocalAddr(), conn.RemoteAddr()); err != nil || owner != Self() {
					t.Errorf("%v belongs to %q (%v), want %q", conn.RemoteAddr(), owner, err, Self())
				}
			}
		})
	}
}

func TestAConnectionThatDoesNotExistHasNoOwner(t *testing.T) {
	client, _ := connectedPair(t, "127.0.0.1:0", "127.0.0.1")
	elsewhere := &net.TCPAddr{IP: net.IPv4(127, 0, 0, 9), Port: client.LocalAddr().(*net.TCPAddr).Port}
	pipe, _ := net.Pipe()
	for _, local := range []net.Addr{elsewhere, pipe.LocalAddr(), nil} {
		if owner, err := Owner(local, client.RemoteAddr()); !errors.Is(err, ErrNoOwner) {
			t.Errorf("from %v: %q, %v", local, owner, err)
		}
	}
}

func TestLookup(t *testing.T) {
	for name, want := range map[string]User{Self().Name(): Self(), string(Self()): Self(), "0061234": "61234", "no such user": ""} {
		if got, err := Lookup(name); got != want || (err != nil) != (want == "") {
			t.Errorf("%q is %q (%v), want %q", name, got, err, want)
		}
	}
}

// BenchmarkOwner is what the check adds to each end of a new connection.
func BenchmarkOwner(b *testing.B) {
	client, _ := connectedPair(b, "127.0.0.1:0", "127.0.0.1")
	for b.Loop() {
		must(Owner(client.LocalAddr(), client.RemoteAddr()))
	}
}
