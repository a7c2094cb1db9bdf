package broker

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/peer"
)

// AnyOwner, as Remote.Owner, trusts a server on this machine whoever runs it.
const AnyOwner = "any"

// ownerOptions keep a client from sending prompts to another user who took the server's port first.
func (r Remote) ownerOptions() ([]nats.Option, error) {
	if r.Owner == AnyOwner || r.Owner == "" && r.hasLoginOrTLS() {
		return nil, nil
	}
	dialer := ownerDialer{trusted: []peer.User{peer.Self(), peer.Root}}
	if r.Owner != "" {
		owner, err := peer.Lookup(r.Owner)
		if err != nil {
			return nil, fmt.Errorf("--nats-owner: %w", err)
		}
		dialer.trusted = append(dialer.trusted, owner)
	}
	return []nats.Option{nats.SetCustomDialer(dialer)}, nil
}

// hasLoginOrTLS is a sign that the user means a server that is not their own.
func (r Remote) hasLoginOrTLS() bool {
	if r.Token != "" || r.CredentialsFile != "" || r.CAFile != "" || r.CertFile != "" {
		return true
	}
	return strings.Contains(r.URL, "@") || strings.Contains(r.URL, "tls://") || strings.Contains(r.URL, "wss://")
}

// ownerDialer hangs up on a server on this machine that no trusted user runs, before it has sent a byte.
// nats.go dials through it for every reconnection too.
type ownerDialer struct{ trusted []peer.User }

// untrustedError says why the ownerDialer hung up.
type untrustedError struct{ reason string }

func (e untrustedError) Error() string { return e.reason }

func (d ownerDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.DialTimeout(network, address, nats.DefaultTimeout)
	if err != nil || !withinMachine(conn) {
		return conn, err
	}
	checked := &peekedConn{Conn: conn, reader: bufio.NewReader(conn)}
	if err := d.check(checked); err != nil {
		conn.Close()
		return nil, err
	}
	return checked, nil
}

func (d ownerDialer) check(conn *peekedConn) error {
	owner, err := peer.Owner(conn.LocalAddr(), conn.RemoteAddr())
	if errors.Is(err, peer.ErrNoOwner) {
		// The other end has an owner only once the server has accepted it, which its greeting shows.
		silence := conn.awaitByte(nats.DefaultTimeout)
		owner, err = peer.Owner(conn.LocalAddr(), conn.RemoteAddr())
		if err != nil && silence != nil {
			return silence
		}
	}
	if err != nil && conn.hasEnded() {
		return io.EOF // the server went down after its greeting, and so nobody owns its end
	}
	switch {
	case err != nil:
		return untrustedError{fmt.Sprintf("cannot tell who runs the server (%v); if you trust it, set --nats-owner %s", err, AnyOwner)}
	case !slices.Contains(d.trusted, owner):
		return untrustedError{fmt.Sprintf("user %s runs the server, and could read every prompt; "+
			"if you trust it, give its --nats-token or set --nats-owner %[1]s", owner.Name())}
	}
	return nil
}

func withinMachine(conn net.Conn) bool {
	local, remote := conn.LocalAddr().(*net.TCPAddr), conn.RemoteAddr().(*net.TCPAddr)
	return remote.IP.IsLoopback() || remote.IP.Equal(local.IP)
}

// peekedConn can wait for a byte without taking it.
type peekedConn struct {
	net.Conn
	reader *bufio.Reader
}

func (c *peekedConn) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *peekedConn) awaitByte(timeout time.Duration) error {
	if err := c.SetReadDeadline(time.Now().Add(timeout)); err != nil {
		return err
	}
	_, err := c.reader.Peek(1)
	return errors.Join(err, c.SetReadDeadline(time.Time{}))
}

// hasEnded reports whether the server has hung up. It uses up what the server has sent.
func (c *peekedConn) hasEnded() bool {
	_ = c.SetReadDeadline(time.Now().Add(100 * time.Millisecond)) // on a closed connection the read fails too
	_, err := io.Copy(io.Discard, c.reader)
	return !errors.Is(err, os.ErrDeadlineExceeded)
}
