// Package peer tells which user holds the other end of a TCP connection within this machine.
//
// TCP has nothing like a Unix socket's SO_PEERCRED, so the answer comes from the system's table of sockets.
package peer

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/user"
	"strconv"
)

// User is a user id in decimal, or on Windows a SID.
type User string

// ErrNoOwner means that no process here holds the other end: it is closed, not accepted yet, or in another network.
var ErrNoOwner = errors.New("no process on this machine holds the other end of the connection")

var errNotListed = errors.New("the socket is not in the table")

// ends names a socket by its own address and the one that it is connected to.
type ends struct{ local, remote netip.AddrPort }

// Owner returns the user at the other end of the connection with these addresses.
func Owner(local, remote net.Addr) (User, error) {
	near, isTCP := local.(*net.TCPAddr)
	far, isAlsoTCP := remote.(*net.TCPAddr)
	if !isTCP || !isAlsoTCP {
		return "", ErrNoOwner
	}
	wanted := ends{
		local:  endpoint(far.AddrPort().Addr(), far.AddrPort().Port()),
		remote: endpoint(near.AddrPort().Addr(), near.AddrPort().Port()),
	}
	// A table that changes while it is read can lose a row, so one miss proves nothing.
	for range 3 {
		owner, err := findOwner(wanted)
		if !errors.Is(err, errNotListed) {
			return owner, err
		}
	}
	return "", ErrNoOwner
}

// endpoint gives an address one spelling, whether an IPv4 or an IPv6 socket has it.
func endpoint(address netip.Addr, port uint16) netip.AddrPort {
	return netip.AddrPortFrom(address.Unmap().WithZone(""), port)
}

// Lookup finds a user by name or id. A numeric id needs no entry in the system's list of users.
func Lookup(name string) (User, error) {
	if id, err := strconv.ParseUint(name, 10, 32); err == nil {
		return User(strconv.FormatUint(id, 10)), nil
	}
	found, err := user.Lookup(name)
	if err != nil {
		found, err = user.LookupId(name)
	}
	if err != nil {
		return "", fmt.Errorf("this machine has no user %q", name)
	}
	return User(found.Uid), nil
}

// Name returns the user's login name, or else the id.
func (u User) Name() string {
	if found, err := user.LookupId(string(u)); err == nil {
		return found.Username
	}
	return string(u)
}
