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
	connect := server.Connect
	if url := server.URL(); url != "" {
		connect = func(name string) (*nats.Conn, error) { return broker.Connect(broker.Remote{URL: url, Name: name}) }
	}
	conn, err := connect(t.Name())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(conn.Close)
	return conn
}
