package brokertest

import (
	"bytes"
	"net"
	"strconv"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
)

// ConnectLossy returns a connection whose messages vanish when drop says so. The server must listen.
func ConnectLossy(t testing.TB, server *broker.Server, drop func(subject string, message []byte) bool) *nats.Conn {
	t.Helper()
	return forTest(t)(nats.Connect(server.URL(), nats.SetCustomDialer(lossyDialer(drop))))
}

type lossyDialer func(string, []byte) bool

func (d lossyDialer) Dial(network, address string) (net.Conn, error) {
	conn, err := net.Dial(network, address)
	return &lossyConn{Conn: conn, drop: d}, err
}

// lossyConn filters "PUB subject [reply] size\r\npayload\r\n" out of what a client writes.
type lossyConn struct {
	net.Conn
	drop    lossyDialer
	pending []byte
}

func (c *lossyConn) Write(p []byte) (int, error) {
	c.pending = append(c.pending, p...)
	for {
		line, rest, whole := bytes.Cut(c.pending, []byte("\r\n"))
		if !whole {
			return len(p), nil
		}
		length, dropped := len(line)+2, false
		if words := bytes.Fields(line); len(words) > 2 && bytes.HasSuffix(words[0], []byte("PUB")) {
			size, _ := strconv.Atoi(string(words[len(words)-1]))
			if len(rest) < size+2 {
				return len(p), nil
			}
			length, dropped = length+size+2, c.drop(string(words[1]), rest[:size])
		}
		if !dropped {
			if _, err := c.Conn.Write(c.pending[:length]); err != nil {
				return 0, err
			}
		}
		c.pending = c.pending[length:]
	}
}
