package broker

import (
	"crypto/subtle"
	"fmt"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/host/peer"
)

// authenticator decides who may connect to the embedded server: with a token whoever has it, and without one the user of
// this process. Root is no exception, since port forwarders run as root and connect for anyone.
//
// An account for each other user was rejected: it would let them submit jobs past HTTP's token.
type authenticator struct {
	token, ownToken string
	port            *port
	log             *limitlog.Log

	lookups sync.Mutex // one at a time, so that a flood of logins takes one core at most
}

// Check implements server.Authentication. Those it admits are in the global account, where the queue's data is.
func (a *authenticator) Check(client server.ClientAuthentication) bool {
	token, address := client.GetOpts().Token, a.port.peer(client.GetID())
	switch {
	case isToken(token, a.ownToken):
		return true
	case a.token == "":
		return address != nil && a.checkUser(address) // nil once it has hung up
	case isToken(token, a.token):
		return true
	}
	a.log.Warn("token", "NATS refused a connection without the right --nats-token", "from", fmt.Sprint(address))
	return false
}

func isToken(given, right string) bool {
	return subtle.ConstantTimeCompare([]byte(given), []byte(right)) == 1
}

func (a *authenticator) checkUser(address net.Addr) bool {
	a.lookups.Lock()
	owner, err := peer.Owner(a.port.listener.Addr(), address)
	a.lookups.Unlock()
	switch {
	case err != nil:
		a.log.Warn("unknown user", "NATS refused a connection whose user it cannot tell; --nats-token admits by a token instead",
			"error", err)
		return false
	case owner != peer.Self():
		a.log.Warn("other user", "NATS refused a connection from another user; --nats-token admits whoever has the token", "user",
			string(owner))
		return false
	}
	return true
}
