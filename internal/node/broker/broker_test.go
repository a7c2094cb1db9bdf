package broker_test

import (
	"bufio"
	"crypto/tls"
	"encoding/pem"
	"io"
	"log/slog"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nkeys"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
)

const patience = time.Minute

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func refused(t *testing.T, err error, mention string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), mention) || strings.ContainsAny(err.Error(), "\n") ||
		strings.Contains(err.Error(), "secret") {
		t.Errorf("got %v, want one line with %q and no secret", err, mention)
	}
}

func connects(t *testing.T, remote broker.Remote) {
	t.Helper()
	conn, err := broker.Connect(remote)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	if err := conn.FlushTimeout(patience); err != nil {
		t.Error(err)
	}
}

func TestStartSaysWhatIsWrong(t *testing.T) {
	dir := t.TempDir()
	running := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0", DataDir: dir})
	for mention, config := range map[string]broker.Config{
		"--nats-listen":            {Listen: strings.TrimPrefix(running.URL(), "nats://")},
		"is using the data folder": {DataDir: dir},
		"cannot make the data":     {DataDir: filepath.Join(dir, "lock", "below")},
		"--nats-token":             {Listen: ":0"},
		"HOST:PORT":                {Listen: "4222"},
	} {
		_, err := broker.Start(config)
		refused(t, err, mention)
	}
	running.Close()
	if again := brokertest.Start(t, broker.Config{DataDir: dir}); again.URL() != "" {
		t.Errorf("a server with no address listens on %s", again.URL())
	}
}

func TestToken(t *testing.T) {
	s := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0", Token: "right"})
	must(s.Connect("inside")).Close()
	connects(t, broker.Remote{URL: s.URL(), Token: "right"})
	_, err := broker.Connect(broker.Remote{URL: strings.Replace(s.URL(), "//", "//secret@", 1)})
	refused(t, err, "refused the login")
	_, err = broker.Connect(broker.Remote{URL: "nats://me:secret@127.0.0.1:port"})
	refused(t, err, "must look like")
}

// down stands for a server that is down, and keeps its port: the listener hangs up on everyone.
func down() net.Listener {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			conn.Close()
		}
	}()
	return listener
}

func TestALoginThatIsRefusedLaterIsLogged(t *testing.T) {
	listener := down()
	reader, writer := io.Pipe()
	defer reader.Close()
	defer time.AfterFunc(patience, func() { writer.Close() }).Stop()
	log := slog.New(slog.NewTextHandler(writer, &slog.HandlerOptions{Level: slog.LevelError}))
	conn := must(broker.Connect(broker.Remote{URL: listener.Addr().String(), Token: "secret", Log: log}))
	defer conn.Close()
	listener.Close()
	brokertest.Start(t, broker.Config{Listen: listener.Addr().String(), Token: "right"})
	if line, _ := bufio.NewReader(reader).ReadString('\n'); !strings.Contains(line, "check the token") ||
		strings.Contains(line, "secret") {
		t.Errorf("the log has %q", line)
	}
}

func TestConnectWaitsForTheServer(t *testing.T) {
	listener := down()
	address := listener.Addr().String()
	_, err := broker.Connect(broker.Remote{URL: address, FailFast: true})
	refused(t, err, "no NATS server answers")
	conn := must(broker.Connect(broker.Remote{URL: address}))
	defer conn.Close()
	connected := conn.StatusChanged(nats.CONNECTED)
	listener.Close()
	brokertest.Start(t, broker.Config{Listen: address})
	select {
	case <-connected:
	case <-time.After(patience):
		t.Error("it never connected")
	}
}

func startOutside(t *testing.T, options *server.Options) string {
	options.Host, options.Port, options.NoSigs = "127.0.0.1", server.RANDOM_PORT, true
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(patience) {
		t.Fatal("the server did not start")
	}
	return s.ClientURL()
}

func write(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestTLS(t *testing.T) {
	lender := httptest.NewTLSServer(nil) // for its certificate, which covers 127.0.0.1
	lender.Close()
	url := startOutside(t, &server.Options{TLSConfig: &tls.Config{Certificates: lender.TLS.Certificates},
		TLSTimeout: patience.Seconds()})
	authority := write(t, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: lender.Certificate().Raw}))
	connects(t, broker.Remote{URL: url, CAFile: authority})
	_, err := broker.Connect(broker.Remote{URL: url})
	refused(t, err, "certificate")
	_, err = broker.Connect(broker.Remote{URL: url, CertFile: authority})
	refused(t, err, "both the certificate and its key")
}

func TestCredentialsFile(t *testing.T) {
	operator, account, user := must(nkeys.CreateOperator()), must(nkeys.CreateAccount()), must(nkeys.CreateUser())
	resolver := &server.MemAccResolver{}
	_ = resolver.Store(must(account.PublicKey()), must(jwt.NewAccountClaims(must(account.PublicKey())).Encode(operator)))
	url := startOutside(t, &server.Options{TrustedKeys: []string{must(operator.PublicKey())}, AccountResolver: resolver})
	credentials := must(jwt.FormatUserConfig(must(jwt.NewUserClaims(must(user.PublicKey())).Encode(account)), must(user.Seed())))
	connects(t, broker.Remote{URL: url, CredentialsFile: write(t, credentials)})
	_, err := broker.Connect(broker.Remote{URL: url})
	refused(t, err, "refused the login")
	_, err = broker.Connect(broker.Remote{URL: url, CredentialsFile: filepath.Join(t.TempDir(), "absent")})
	refused(t, err, "cannot read the NATS credentials")
}
