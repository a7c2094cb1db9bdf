package broker

import (
	"crypto/subtle"
	"net"
	"sync"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/sluice/sluice/internal/peer"
)

// admission decides who may connect to the embedded server: with a token whoever has it, and without one the user of
// this process. Root is no exception, since port forwarders run as root and connect for anyone.
//
// An account for each stranger was rejected: it would let strangers submit jobs past HTTP's token.
type admission struct {
	token    string
	listener func() net.Addr
	log      *limitedLog

	lookups sync.Mutex // one at a time, so that a flood of logins takes one core at most
}

// Check implements server.Authentication. Those it admits are in the global account, where the queue's data is.
func (a *admission) Check(client server.ClientAuthentication) bool {
	address := client.RemoteAddress()
	switch {
	case address == nil: // it has hung up
		return false
	case address.Network() == "pipe": // from Server.Connect
		return true
	case a.token != "":
		return a.checkToken(address, client.GetOpts().Token)
	default:
		return a.checkUser(address)
	}
}

func (a *admission) checkToken(address net.Addr, token string) bool {
	right := subtle.ConstantTimeCompare([]byte(token), []byte(a.token)) == 1
	if !right {
		a.log.warn("token", "NATS refused a connection without the right --nats-token", "from", address.String())
	}
	return right
}

func (a *admission) checkUser(address net.Addr) bool {
	a.lookups.Lock()
	owner, err := peer.Owner(a.listener(), address)
	a.lookups.Unlock()
	switch {
	case err != nil:
		a.log.warn("unknown user", "NATS refused a connection whose user it cannot tell; --nats-token admits by a token instead", "error", err)
		return false
	case owner != peer.Self():
		a.log.warn("stranger", "NATS refused a connection from another user; --nats-token admits whoever has the token", "user", string(owner))
		return false
	}
	return true
}
