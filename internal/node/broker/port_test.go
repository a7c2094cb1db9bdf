package broker

import (
	"bytes"
	"io"
	"math/rand/v2"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
)

func TestOutsideSendersWaitForThisProcess(t *testing.T) {
	const senders, each = 4, 40
	s, own, log := startLogged(t, Config{})
	arrived := make(chan struct{}, senders*each)
	subscription := must(own.Subscribe("jobs", func(*nats.Msg) {
		time.Sleep(3 * time.Millisecond) // slower than the senders
		arrived <- struct{}{}
	}))
	if err := own.Flush(); err != nil {
		t.Fatal(err)
	}
	var sending sync.WaitGroup
	for range senders {
		conn := must(nats.Connect(s.URL()))
		defer conn.Close()
		sending.Go(func() {
			job := make([]byte, 700_000)
			for range each {
				_ = conn.Publish("jobs", job)
			}
		})
	}
	sending.Wait()
	for i := range senders * each {
		select {
		case <-arrived:
		case <-time.After(10 * time.Second):
			t.Fatalf("%d messages arrived, and the log has:\n%s", i, log)
		}
	}
	if _, waitingBytes, _ := subscription.MaxPending(); waitingBytes > 16<<20 {
		t.Errorf("%d bytes waited for the handler", waitingBytes)
	}
}

func TestThePortRelaysMessagesOfAnySize(t *testing.T) {
	s, _, _ := startLogged(t, Config{})
	conn := must(nats.Connect(s.URL()))
	defer conn.Close()
	echoes := must(conn.SubscribeSync("echo"))
	source := rand.NewChaCha8([32]byte{})
	random := rand.New(source)
	for range 300 {
		sent := make([]byte, random.IntN(1<<random.IntN(21)))
		must(source.Read(sent))
		_ = conn.Publish("echo", sent)
		if got := must(echoes.NextMsg(time.Minute)).Data; !bytes.Equal(got, sent) {
			t.Fatalf("%d bytes came back as %d others", len(sent), len(got))
		}
	}
}

func TestWhatAClientSentBeforeClosingItsSideArrives(t *testing.T) {
	s, own, _ := startLogged(t, Config{})
	heard := must(own.SubscribeSync("jobs"))
	conn := must(net.DialTCP("tcp", nil, s.port.listener.Addr().(*net.TCPAddr)))
	defer conn.Close()
	if err := own.Flush(); err != nil {
		t.Fatal(err)
	}
	must(io.WriteString(conn, "CONNECT {}\r\nPUB jobs 2\r\nHi\r\n"))
	if err := conn.CloseWrite(); err != nil {
		t.Fatal(err)
	}
	if _, err := heard.NextMsg(10 * time.Second); err != nil {
		t.Error(err)
	}
}

// By the time the server reads such a login, the port may have forgotten the connection.
func TestAClientThatHangsUpAtOnceIsNotTakenForThisProcess(t *testing.T) {
	s, own, _ := startLogged(t, Config{Token: "right"})
	heard := must(own.SubscribeSync("jobs"))
	if err := own.Flush(); err != nil {
		t.Fatal(err)
	}
	for range 100 {
		conn := must(net.Dial("tcp", s.port.listener.Addr().String()))
		must(io.WriteString(conn, "CONNECT {}\r\nPUB jobs 5\r\nwrong\r\n"))
		conn.Close()
	}
	say(t, s, `CONNECT {"auth_token":"right"}`+"\r\nPUB jobs 5\r\nright\r\n")
	if got := must(heard.NextMsg(time.Minute)).Data; string(got) != "right" {
		t.Errorf("got %q", got)
	}
}
