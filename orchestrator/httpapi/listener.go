package httpapi

import (
	"container/list"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

const (
	// connectionBytes is the memory of a connection: two goroutines, two buffers, and headers of usualHeaderBytes.
	connectionBytes, usualHeaderBytes = 24 << 10, 4 << 10
	// Each further byte of headers may take this much once it is parsed.
	bytesPerHeaderByte = 8

	// A connection that was refused stays open for lingerTime, if no more than maxLingering do.
	lingerTime   = 2 * time.Second
	maxLingering = 256
)

// listener admits connections against the allowance.
type listener struct {
	*net.TCPListener
	allowance *allowance.Allowance
	limits    limits
	report    func(requestID string, f dialect.Failure) // takes each refusal that no handler sees

	lingering chan struct{}

	mu     sync.Mutex
	open   int
	unused list.List // of the *connection that have sent no request yet, oldest first
}

// connection holds its claim until it is closed.
type connection struct {
	*net.TCPConn
	listener *listener
	claim    *allowance.Claim
	// headerBytes counts what was read of the next request's headers, and is below zero while a request is served.
	headerBytes atomic.Int64
	// isTaken says that a handler has the present request, or that it has been refused.
	isTaken atomic.Bool

	accepted time.Time

	// The listener's lock guards these.
	isOpen   bool
	inUnused *list.Element
}

// Accept returns the next connection that has room, and refuses the others.
func (l *listener) Accept() (net.Conn, error) {
	for {
		tcp, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		for old := l.takeUnused(); old != nil; old = l.takeUnused() {
			old.writeRefusal(client.ErrOverloaded.Withf("many connections are open, and this one sent no request: try again"))
			old.Close()
		}
		c := &connection{TCPConn: tcp, listener: l, claim: l.allowance.Claim(), accepted: time.Now()}
		refusal := l.admit(c)
		if refusal == nil {
			return c, nil
		}
		c.linger(refusal)
	}
}

func (l *listener) admit(c *connection) *client.Error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.open >= l.limits.connections {
		return client.ErrOverloaded.Withf("%d connections are open already: try again later", l.open)
	}
	if err := c.claim.Bring(connectionBytes); err != nil {
		return err
	}
	c.isOpen = true
	c.inUnused = l.unused.PushBack(c)
	l.open++
	return nil
}

// isCrowded reports whether connections hold over an eighth of the allowance, or are over half of their limit.
// The caller holds the lock.
func (l *listener) isCrowded() bool {
	_, limitBytes := l.allowance.Bytes()
	return l.open > min(int(limitBytes/8/connectionBytes), l.limits.connections/2)
}

// takeUnused returns a connection that should make room for others, or nil.
func (l *listener) takeUnused() *connection {
	l.mu.Lock()
	defer l.mu.Unlock()
	oldest := l.unused.Front()
	if oldest == nil || !l.isCrowded() || time.Since(oldest.Value.(*connection).accepted) < l.limits.crowdedHeader {
		return nil
	}
	return l.unused.Remove(oldest).(*connection)
}

type connectionKey struct{}

func withConnection(ctx context.Context, conn net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, conn)
}

// handle marks each request as taken. It has a connection closed after its answer while many are open, so that idle ones
// never crowd others out.
func (l *listener) handle(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Context().Value(connectionKey{}).(*connection).isTaken.Store(true)
		l.mu.Lock()
		isCrowded := l.isCrowded()
		l.mu.Unlock()
		if isCrowded {
			w.Header().Set("Connection", "close")
		}
		next.ServeHTTP(w, r)
	})
}

func onConnState(conn net.Conn, state http.ConnState) {
	c := conn.(*connection)
	switch state {
	case http.StateActive:
		c.headerBytes.Store(-1)
		c.listener.mu.Lock()
		c.listener.unused.Remove(c.inUnused) // harmless if it was removed before
		c.listener.mu.Unlock()
	case http.StateIdle:
		c.headerBytes.Store(0)
		c.isTaken.Store(false)
		c.claim.Adjust(connectionBytes - c.claim.Bytes())
	}
}

// Read claims memory for long headers.
func (c *connection) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if c.headerBytes.Load() < 0 || c.headerBytes.Add(int64(n)) <= usualHeaderBytes {
		return n, err
	}
	if refusal := c.claim.Bring(bytesPerHeaderByte * int64(n)); refusal != nil {
		c.writeRefusal(refusal)
		return 0, io.EOF
	}
	return n, err
}

// Write reports the refusals of net/http itself, which has no hook for them. They are what it writes without a handler.
func (c *connection) Write(p []byte) (int, error) {
	if !c.isTaken.Swap(true) {
		f := dialect.Failure{Code: "invalid_http"}
		_, _ = fmt.Sscanf(string(p), "HTTP/1.%d %d", new(int), &f.Status) // or the status stays 0
		if f.Status >= http.StatusBadRequest {
			c.listener.report("", f)
		}
	}
	return c.TCPConn.Write(p)
}

// Close gives the connection's memory back.
func (c *connection) Close() error {
	c.release()
	return c.TCPConn.Close()
}

func (c *connection) release() {
	l := c.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	c.claim.Release()
	if c.isOpen {
		c.isOpen = false
		l.unused.Remove(c.inUnused)
		l.open--
	}
}

// writeRefusal bypasses net/http. A refusal is short enough for any socket's buffer.
func (c *connection) writeRefusal(cause *client.Error) {
	id, f := newRequestID(), dialect.FailureOf(cause)
	if !c.isTaken.Swap(true) {
		c.listener.report(id, f)
	}
	response := dialect.ErrorForm(anyAPIError).Response(f)
	response.Header.Set(intake.RequestIDHeader, id)
	response.Header.Set(anthropicIDHeader, id)
	_ = c.SetWriteDeadline(time.Now().Add(lingerTime))
	_ = response.Write(c.TCPConn) // fails only if the client has gone
	_ = c.CloseWrite()
}

// linger drops what the client still sends, and then closes. To close at once would reset the connection, and a
// client that is still writing would never see its answer. A refusal, if there is one, goes out when the
// request begins, since clients take an earlier answer for a fault.
func (c *connection) linger(refusal *client.Error) {
	c.release()
	select {
	case c.listener.lingering <- struct{}{}:
	default:
		if refusal != nil {
			c.writeRefusal(refusal)
		}
		c.Close()
		return
	}
	go func() {
		defer func() { <-c.listener.lingering }()
		defer c.Close()
		_ = c.SetReadDeadline(time.Now().Add(lingerTime))
		if refusal != nil {
			_, _ = c.TCPConn.Read(make([]byte, 1))
			c.writeRefusal(refusal)
		}
		_ = c.CloseWrite()
		_, _ = io.Copy(io.Discard, c.TCPConn) // any end will do
	}()
}
