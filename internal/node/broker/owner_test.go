package broker

import (
	"bufio"
	"net"
	"testing"

	"github.com/sluice/sluice/internal/host/peer"
)

func TestAServerThatDiesAfterItsGreetingIsDownAndNoStranger(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	conn, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	served, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	if _, err := served.Write([]byte("INFO {}\r\n")); err != nil {
		t.Fatal(err)
	}
	served.Close()
	// Some systems still know the owner of a closed socket. Then nats.go finds the end by itself.
	err = ownerDialer{trusted: []peer.User{peer.Self()}}.check(&peekedConn{Conn: conn, reader: bufio.NewReader(conn)})
	if err != nil && !isDown(err) {
		t.Error(err)
	}
}
