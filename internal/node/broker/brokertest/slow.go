package brokertest

import (
	"bytes"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
)

// Link is a slow path between one client and the server. Like a router with a deep buffer, it takes all that it is
// given, so its backlog shows how much the senders have let pile up.
type Link struct {
	// UpBytesPerSecond limits what the client sends, and DownBytesPerSecond what it receives. Zero is no limit.
	UpBytesPerSecond, DownBytesPerSecond int

	mostBytes atomic.Int64
}

// BacklogBytes is the most that has waited in one direction.
func (l *Link) BacklogBytes() int { return int(l.mostBytes.Load()) }

// ConnectSlow returns a connection through a TCP relay that acts as link. The server must listen.
func ConnectSlow(t testing.TB, server *broker.Server, link *Link) *nats.Conn {
	t.Helper()
	return forTest(t)(broker.Connect(broker.Remote{URL: link.Relay(t, server.URL()), Name: t.Name()}))
}

// Relay returns a URL that leads through the link to the server at url. Its clients must close before the test ends.
func (l *Link) Relay(t testing.TB, url string) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	var relays sync.WaitGroup
	t.Cleanup(func() {
		listener.Close()
		relays.Wait()
	})
	relays.Go(func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			far, err := net.Dial("tcp", strings.TrimPrefix(url, "nats://"))
			if err != nil {
				near.Close()
				continue
			}
			relays.Go(func() { l.carry(far, near, l.UpBytesPerSecond) })
			relays.Go(func() { l.carry(near, far, l.DownBytesPerSecond) })
		}
	})
	return "nats://" + listener.Addr().String()
}

// carry relays one direction until either end closes.
func (l *Link) carry(to, from net.Conn, bytesPerSecond int) {
	defer to.Close()
	defer from.Close()
	if bytesPerSecond == 0 {
		_, _ = io.Copy(to, from)
		return
	}
	const packetBytes = 16 << 10
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1<<16)
	var backlog atomic.Int64
	go func() {
		defer close(packets)
		buffer := make([]byte, packetBytes)
		var due time.Time
		for {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			if now := time.Now(); due.Before(now) {
				due = now
			}
			due = due.Add(time.Duration(n) * time.Second / time.Duration(bytesPerSecond))
			l.noteBacklog(backlog.Add(int64(n)))
			packets <- packet{bytes.Clone(buffer[:n]), due}
		}
	}()
	for p := range packets {
		time.Sleep(time.Until(p.due))
		backlog.Add(-int64(len(p.data)))
		if _, err := to.Write(p.data); err != nil {
			return
		}
	}
}

func (l *Link) noteBacklog(sizeBytes int64) {
	for most := l.mostBytes.Load(); sizeBytes > most && !l.mostBytes.CompareAndSwap(most, sizeBytes); {
		most = l.mostBytes.Load()
	}
}
