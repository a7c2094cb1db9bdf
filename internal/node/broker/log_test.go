package broker

import (
	"bufio"
	"io"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/host/limitlog"
	"github.com/sluice/sluice/internal/wire"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// recorder is a log that a test can read while it is written.
type recorder struct {
	mu   sync.Mutex
	text strings.Builder
}

func (r *recorder) logger() *slog.Logger { return slog.New(slog.NewTextHandler(r, nil)) }

func (r *recorder) Write(p []byte) (int, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.Write(p)
}

func (r *recorder) String() string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.text.String()
}

// await repeats an action until the log has the text.
func (r *recorder) await(t *testing.T, text string, action func()) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !strings.Contains(r.String(), text); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the log lacks %q:\n%s", text, r)
		}
		action()
	}
}

func startLogged(t *testing.T, config Config) (*Server, *nats.Conn, *recorder) {
	log := &recorder{}
	config.Listen, config.Log = "127.0.0.1:0", log.logger()
	s := must(Start(config))
	t.Cleanup(s.Close)
	conn := must(s.Connect("test"))
	t.Cleanup(conn.Close)
	return s, conn, log
}

// say writes to the server's port, and returns once the server has answered a PING or hung up.
func say(t *testing.T, s *Server, text string) (answer string) {
	conn := must(net.Dial("tcp", s.port.listener.Addr().String()))
	t.Cleanup(func() { conn.Close() })
	must(io.WriteString(conn, text+"PING\r\n"))
	for lines := bufio.NewScanner(conn); lines.Scan() && lines.Text() != "PONG"; {
		answer = lines.Text()
	}
	return answer
}

func TestAConnectionThatDoesNotReadIsDroppedAndReported(t *testing.T) {
	s, conn, log := startLogged(t, Config{})
	say(t, s, "CONNECT {}\r\nSUB pieces 1\r\n")
	piece, sentBytes := make([]byte, 512<<10), 0
	log.await(t, "Slow Consumer", func() {
		_ = conn.Publish("pieces", piece)
		_ = conn.FlushTimeout(time.Minute)
		sentBytes += len(piece)
	})
	if sentBytes > 40<<20 { // the kernel's buffers take some
		t.Errorf("the server took %d bytes for a connection that does not read", sentBytes)
	}
}

func TestADroppedMessageIsReportedWithItsKindOfSubject(t *testing.T) {
	_, conn, log := startLogged(t, Config{})
	subject := "sluice.internal.transfer." + wire.NewID() + ".piece"
	must(conn.ChanSubscribe(subject, make(chan *nats.Msg)))
	log.await(t, "subject=sluice.internal.transfer.*.piece", func() { _ = conn.Publish(subject, nil) })
}

func TestDamagedStorageIsReportedAndSoundStorageIsNot(t *testing.T) {
	config := Config{DataDir: t.TempDir()}
	for range 2 {
		s, conn, log := startLogged(t, config)
		js := must(jetstream.New(conn))
		must(js.CreateOrUpdateStream(t.Context(), jetstream.StreamConfig{Name: "jobs"}))
		for range 5 {
			must(js.Publish(t.Context(), "jobs", []byte("my secret prompt")))
		}
		conn.Close()
		s.Close()
		if log.String() != "" {
			t.Errorf("an ordinary run logged:\n%s", log)
		}
	}
	block := filepath.Join(config.DataDir, "jetstream", "$G", "streams", "jobs", "msgs", "1.blk")
	if err := os.Truncate(block, must(os.Stat(block)).Size()/2); err != nil {
		t.Fatal(err)
	}
	if _, _, log := startLogged(t, config); !strings.Contains(log.String(), "Filestore [jobs]") ||
		strings.Contains(log.String(), "secret") {
		t.Errorf("the log has:\n%s", log)
	}
}

func TestTheLogQuotesNoMessageAndNoLogin(t *testing.T) {
	const login = `CONNECT {"auth_token":"right-secret","name":"secret"}` + "\r\n"
	for input, want := range map[string]string{
		`CONNECT {"auth_token":"wrong-secret"}` + "\r\n":                             "without the right --nats-token",
		`CONNECT {"user":"secret","pass":"secret"}` + "\r\n":                         "without the right --nats-token",
		login + "PUB a 1\r\nmy secret prompt\r\n":                                    "broke the protocol",
		login + "PUB my secret prompt is here\r\n":                                   "broke the protocol",
		login + "PUB a 9999999\r\nsecret":                                            "maximum payload exceeded",
		login + "PUB $JS.API.STREAM.CREATE.a reply 12\r\n" + `{"secret":1}` + "\r\n": "Invalid JetStream request",
	} {
		s, _, log := startLogged(t, Config{Token: "right-secret", DataDir: t.TempDir()})
		say(t, s, input)
		log.await(t, want, func() {})
		if strings.Contains(log.String(), "secret") {
			t.Errorf("after %q the log has:\n%s", input, log)
		}
	}
	log := &recorder{}
	(&serverLog{log: limitlog.New(log.logger())}).Warnf("Malformed JetStream API Request: %q", []byte("secret"))
	if !strings.Contains(log.String(), "6 bytes") {
		t.Errorf("a message in a warning is logged as %s", log)
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	s, _, log := startLogged(t, Config{Token: "right"})
	const login = `CONNECT {"auth_token":"right","verbose":false}` + "\r\n"
	for range maxConnections {
		say(t, s, login)
	}
	log.await(t, "maximum connections exceeded", func() {})
	if got := s.nats.NumClients(); got != maxConnections {
		t.Errorf("the server has %d connections", got)
	}
}
