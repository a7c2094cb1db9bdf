package soak

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// relayed returns both ends of a connection through a relay.
func relayed(t *testing.T) (r *Relay, near, far net.Conn) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(t, err)
	defer listener.Close()
	r, err = Listen(listener.Addr().String())
	check(t, err)
	near, err = net.Dial("tcp", r.Address())
	check(t, err)
	far, err = listener.Accept()
	check(t, err)
	t.Cleanup(func() {
		r.Close()
		near.Close()
		far.Close()
	})
	return r, near, far
}

func pass(t *testing.T, to, from net.Conn, sizeBytes int) {
	_, err := from.Write(make([]byte, sizeBytes))
	check(t, err)
	_, err = io.ReadFull(to, make([]byte, sizeBytes))
	check(t, err)
}

func TestASlowLinkTakesItsTime(t *testing.T) {
	r, near, far := relayed(t)
	if lift := new(Condition).Impose(r); lift() {
		t.Error("a condition has hit a link without traffic")
	}
	lift, began := (&Condition{Delay: 20 * time.Millisecond, BytesPerSecond: 1_000_000}).Impose(r), time.Now()
	pass(t, far, near, 30_000)
	pass(t, near, far, 30_000)
	if took := time.Since(began); !lift() || took < 100*time.Millisecond {
		t.Errorf("both ways took %v", took)
	}
}

func TestPartitions(t *testing.T) {
	r, near, far := relayed(t)
	lift := (&Condition{Holds: true}).Impose(r)
	_, err := near.Write([]byte{1})
	check(t, err)
	check(t, far.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if _, err := far.Read([]byte{0}); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a silent partition gave %v", err)
	}
	lift()
	check(t, far.SetReadDeadline(time.Time{}))
	_, err = far.Read([]byte{0})
	check(t, err)

	defer (&Condition{Breaks: true}).Impose(r)()
	later, err := net.Dial("tcp", r.Address())
	check(t, err)
	defer later.Close()
	for _, conn := range []net.Conn{near, far, later} {
		if _, err := conn.Read([]byte{0}); !errors.Is(err, io.EOF) {
			t.Errorf("a broken connection gave %v", err)
		}
	}
}
