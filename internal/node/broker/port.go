package broker

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
)

const (
	// A relay holds smallReadBytes while it is idle, and borrows largeReadBytes while there is more to read.
	smallReadBytes, largeReadBytes = 2 << 10, 32 << 10
	writeTimeout                   = 10 * time.Second
	// halfCloseGrace is how long the server may still answer a client that has closed its side. It is short, since
	// a client that has gone is sent its share of a queue group's messages until then.
	halfCloseGrace = 5 * time.Millisecond
	acceptBackoff  = 50 * time.Millisecond
)

var largeBuffers = sync.Pool{New: func() any { return new([largeReadBytes]byte) }}

// port relays TCP connections to the embedded server. The server could listen by itself, but it reads as fast as
// anyone sends, and then drops the subscribers that fall behind. This process's own would be among them.
type port struct {
	listener     net.Listener // nil if the server is for this process alone
	backpressure backpressure
	log          *limitlog.Log

	peers sync.Map // the net.Addr of each connection, by the server's client id
}

func listen(config Config) (net.Listener, error) {
	host, number, err := net.SplitHostPort(config.Listen)
	if _, numberErr := strconv.ParseUint(number, 10, 16); err != nil || numberErr != nil {
		return nil, fmt.Errorf("the NATS address %q must be HOST:PORT, such as 127.0.0.1:4222", config.Listen)
	}
	if config.Token == "" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("NATS on %s would be open to other machines: set --nats-token, or listen on 127.0.0.1", config.Listen)
	}
	listener, err := net.Listen("tcp", config.Listen)
	if failure, ok := errors.AsType[*net.OpError](err); ok {
		return nil, fmt.Errorf("NATS cannot listen on %s (%w): choose another address with --nats-listen, "+
			"or use a running server with --nats", config.Listen, failure.Err)
	}
	return listener, err
}

// peer returns the address of a client of the server, or nil if it is in this process or has gone.
func (p *port) peer(clientID uint64) net.Addr {
	value, _ := p.peers.Load(clientID)
	address, _ := value.(net.Addr)
	return address
}

// serve returns once the port is closed. Connections end with the server.
func (p *port) serve(server nats.InProcessConnProvider) {
	for {
		outside, err := p.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil { // out of file descriptors, until a connection ends
			time.Sleep(acceptBackoff)
			continue
		}
		go p.relay(outside, server)
	}
}

func (p *port) relay(outside net.Conn, server nats.InProcessConnProvider) {
	defer outside.Close()
	inside, err := server.InProcessConn()
	if err != nil {
		return // it is stopping
	}
	defer inside.Close()

	fromServer := bufio.NewReaderSize(inside, smallReadBytes)
	greeting, err := fromServer.ReadString('\n')
	var info struct {
		ClientID uint64 `json:"client_id"`
	}
	if err != nil || json.Unmarshal([]byte(strings.TrimPrefix(greeting, "INFO ")), &info) != nil {
		return
	}
	p.peers.Store(info.ClientID, outside.RemoteAddr())
	defer p.peers.Delete(info.ClientID)

	toClient := func(data []byte) error {
		_ = outside.SetWriteDeadline(time.Now().Add(writeTimeout))
		_, err := outside.Write(data)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			p.log.Warn("write deadline", "NATS dropped a slow consumer", "connection", outside.RemoteAddr().String())
		}
		return err
	}
	if toClient([]byte(greeting)) != nil {
		return
	}
	go func() {
		forward(outside.Read, func(data []byte) error {
			p.backpressure.admit(len(data))
			_, err := inside.Write(data)
			return err
		})
		_, _ = inside.Write(nil) // returns once the server has handled all that came before
		_ = inside.SetReadDeadline(time.Now().Add(halfCloseGrace))
	}()
	forwardLines(fromServer, toClient)
}

// forwardLines is forward for what the server sends. That comes in pieces of as little as 512 bytes, and a system call for each
// would cost more than all else. All that the server sends ends with a line feed, so after any other byte more follows at once.
func forwardLines(fromServer *bufio.Reader, write func([]byte) error) {
	for {
		if _, err := fromServer.Peek(1); err != nil {
			return
		}
		large := largeBuffers.Get().(*[largeReadBytes]byte)
		n, err := fromServer.Read(large[:])
		for err == nil && n < len(large) && large[n-1] != '\n' {
			var more int
			more, err = fromServer.Read(large[n:])
			n += more
		}
		err = errors.Join(err, write(large[:n]))
		largeBuffers.Put(large)
		if err != nil {
			return
		}
	}
}

// forward passes on all that read gives, until either function fails.
func forward(read func([]byte) (int, error), write func([]byte) error) {
	copyOnce := func(buffer []byte) (n int, err error) {
		n, err = read(buffer)
		if n > 0 {
			err = errors.Join(err, write(buffer[:n]))
		}
		return n, err
	}
	small := make([]byte, smallReadBytes)
	for {
		n, err := copyOnce(small)
		if n == smallReadBytes {
			large := largeBuffers.Get().(*[largeReadBytes]byte)
			for err == nil && n >= smallReadBytes {
				n, err = copyOnce(large[:])
			}
			largeBuffers.Put(large)
		}
		if err != nil {
			return
		}
	}
}
