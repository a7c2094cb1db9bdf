// Package brokertest gives tests a real NATS server that ends with them.
package brokertest

import (
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
)

// Start starts a server. The zero config gives one in this process, without JetStream.
func Start(t testing.TB, config broker.Config) *broker.Server {
	t.Helper()
	server, err := broker.Start(config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(server.Close)
	return server
}

// Connect connects by TCP if the server listens, and otherwise in process.
func Connect(t testing.TB, server *broker.Server) *nats.Conn {
	t.Helper()
	if server.URL() == "" {
		return forTest(t)(server.Connect(t.Name()))
	}
	return forTest(t)(broker.Connect(broker.Remote{URL: server.URL(), Name: t.Name()}))
}

// forTest takes what a connect call returns. It fails the test on an error, and closes the connection at its end.
func forTest(t testing.TB) func(*nats.Conn, error) *nats.Conn {
	return func(conn *nats.Conn, err error) *nats.Conn {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(conn.Close)
		return conn
	}
}
