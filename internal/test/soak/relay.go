package soak

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Relay passes TCP connections on to one address, as a link that can be made slow or be cut.
type Relay struct {
	listener net.Listener
	to       string

	mu         sync.Mutex
	conditions []*Condition
	conns      map[net.Conn]bool
}

// Condition is a state of some links. Several may hold for one link at once.
type Condition struct {
	Delay          time.Duration
	BytesPerSecond int  // of each connection, each way; zero is no limit
	Holds          bool // bytes wait until it is lifted
	Breaks         bool // connections are closed with whatever is on its way, and so are new ones

	lifted chan struct{}
	hasHit atomic.Bool
}

// Listen starts a relay on a free port of the loopback address.
func Listen(to string) (*Relay, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	r := &Relay{listener: listener, to: to, conns: map[net.Conn]bool{}}
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go r.serve(conn)
		}
	}()
	return r, nil
}

func (r *Relay) Address() string { return r.listener.Addr().String() }

// Close takes no more connections. The present ones last until either end closes them.
func (r *Relay) Close() { r.listener.Close() }

// Impose puts relays in a condition until lift, which reports whether any byte or connection met it.
func (c *Condition) Impose(relays ...*Relay) (lift func() (hasHit bool)) {
	c.lifted = make(chan struct{})
	for _, r := range relays {
		r.mu.Lock()
		r.conditions = append(slices.Clip(r.conditions), c)
		if c.Breaks {
			for conn := range r.conns {
				c.hasHit.Store(true)
				conn.Close()
			}
		}
		r.mu.Unlock()
	}
	return func() bool {
		for _, r := range relays {
			r.mu.Lock()
			r.conditions = slices.DeleteFunc(slices.Clone(r.conditions), func(other *Condition) bool { return other == c })
			r.mu.Unlock()
		}
		close(c.lifted)
		return c.hasHit.Load()
	}
}

// meet returns the conditions that hold now.
func (r *Relay) meet() []*Condition {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.conditions {
		c.hasHit.Store(true)
	}
	return r.conditions
}

func (r *Relay) serve(near net.Conn) {
	defer near.Close()
	r.mu.Lock()
	r.conns[near] = true
	r.mu.Unlock()
	defer func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.conns, near)
	}()
	if slices.ContainsFunc(r.meet(), func(c *Condition) bool { return c.Breaks }) {
		return
	}
	far, err := net.Dial("tcp", r.to)
	if err != nil {
		return
	}
	go r.carry(near, far)
	r.carry(far, near)
}

type packet struct {
	data       []byte
	readAt     time.Time
	conditions []*Condition
}

// carry copies one direction, and then closes both.
func (r *Relay) carry(to, from net.Conn) {
	const packetBytes, packetsOnTheWay = 16 << 10, 256
	packets := make(chan packet, packetsOnTheWay)
	go func() {
		defer close(packets)
		for buffer := make([]byte, packetBytes); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{slices.Clone(buffer[:n]), time.Now(), r.meet()}
		}
	}()
	var sentAt time.Time // when the link has taken the last byte so far
	for p := range packets {
		var delay time.Duration
		if sentAt.Before(p.readAt) {
			sentAt = p.readAt
		}
		for _, c := range p.conditions {
			if c.Holds {
				<-c.lifted
			}
			if c.BytesPerSecond > 0 {
				sentAt = sentAt.Add(time.Duration(len(p.data)) * time.Second / time.Duration(c.BytesPerSecond))
			}
			delay += c.Delay
		}
		time.Sleep(time.Until(sentAt.Add(delay)))
		if _, err := to.Write(p.data); err != nil {
			from.Close() // which ends the packets
		}
	}
	to.Close()
	from.Close()
}
