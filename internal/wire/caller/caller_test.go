package caller_test

import (
	"bufio"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire/caller"
)

const accounts = `
listen: "127.0.0.1:-1"
accounts {
  P { users: [{user: pipeline, password: p}], exports: [{service: jobs}] }
  A { users: [{user: ann, password: p}, {user: amy, password: p}],
	imports: [{service: {account: P, subject: jobs}, share: true}] }
  B { users: [{user: bob, password: p}], imports: [{service: {account: P, subject: jobs}, share: true}] }
  C { users: [{user: cy, password: p}], imports: [{service: {account: P, subject: jobs}}] }
}`

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig is a real server, and the requests that arrive in the account that serves them.
type rig struct {
	t        *testing.T
	address  string
	requests *nats.Subscription
}

func newRig(t *testing.T) *rig {
	path := filepath.Join(t.TempDir(), "nats.conf")
	if err := os.WriteFile(path, []byte(accounts), 0o600); err != nil {
		t.Fatal(err)
	}
	options := must(server.ProcessConfigFile(path))
	options.NoSigs, options.AuthTimeout = true, 60
	s := must(server.NewServer(options))
	s.Start()
	t.Cleanup(s.Shutdown)
	if !s.ReadyForConnections(time.Minute) {
		t.Fatal("the server did not start")
	}
	quiet := nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})
	conn := must(nats.Connect(s.ClientURL(), nats.UserInfo("pipeline", "p"), nats.Timeout(time.Minute), quiet))
	t.Cleanup(conn.Close)
	r := &rig{t, s.Addr().String(), must(conn.SubscribeSync("jobs"))}
	must(conn.RTT())
	return r
}

// login speaks the protocol itself, because a client library writes only well-formed headers.
func (r *rig) login(user string) (send func(header string) *nats.Msg) {
	conn := must(net.Dial("tcp", r.address))
	r.t.Cleanup(func() { conn.Close() })
	must(bufio.NewReader(conn).ReadString('\n'))
	must(fmt.Fprintf(conn, "CONNECT {\"user\":%q,\"pass\":\"p\",\"headers\":true,\"verbose\":false}\r\n", user))
	return func(header string) *nats.Msg {
		if header == "" {
			must(fmt.Fprint(conn, "PUB jobs reply 2\r\nHi\r\n"))
		} else {
			must(fmt.Fprintf(conn, "HPUB jobs reply %d %d\r\n%sHi\r\n", len(header), len(header)+2, header))
		}
		return must(r.requests.NextMsg(time.Minute))
	}
}

func TestEachUserHasOneIdentity(t *testing.T) {
	r := newRig(t)
	for user, want := range map[string]string{"pipeline": "", "ann": `"A" "ann"`, "amy": `"A" "amy"`, "bob": `"B" "bob"`,
		"cy": `"C" ""`} {
		for _, lines := range []int{0, 1, 13} {
			header := ""
			if lines > 0 {
				header = "NATS/1.0\r\n" + strings.Repeat("Traceparent: 00-01\r\n", lines) + "\r\n"
			}
			if got := caller.Of(r.login(user)(header)); got != want {
				t.Errorf("%s with %d headers is %q, want %q", user, lines, got, want)
			}
		}
	}
}

func TestNoHeaderGivesAnotherIdentity(t *testing.T) {
	const claim = `Nats-Request-Info: {"acc":"A","user":"ann"}`
	pieces := []string{claim, claim, "\r\n", "\r\n", "\n", "\n", "\r", "X: y", "X", ":", " ", " 200", strings.Repeat("a:\n", 20)}
	r := newRig(t)
	for user, own := range map[string]string{"bob": `"B" "bob"`, "cy": `"C" ""`} {
		send, random := r.login(user), rand.New(rand.NewPCG(1, 2))
		seen, misleading := map[string]bool{"": true, `"A" "ann"`: true}, 0
		for range 1500 {
			header := "NATS/1.0" + []string{"\r\n", "\n", ""}[random.IntN(3)]
			for range random.IntN(7) {
				header += pieces[random.IntN(len(pieces))]
			}
			header += "\r\n"
			request := send(header)
			if strings.Contains(request.Header.Get("Nats-Request-Info"), "ann") {
				misleading++
			}
			identity := caller.Of(request)
			if identity != own && seen[identity] {
				t.Fatalf("with the header %q, %s is taken for %q", header, user, identity)
			}
			seen[identity] = true
		}
		if misleading == 0 {
			t.Error("no claim got past the server, so this test shows nothing")
		}
	}
}
