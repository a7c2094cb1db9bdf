package broker

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
)

// Remote describes a connection to an outside server.
type Remote struct {
	// URL may list the nodes of a cluster, with commas. It may hold a user and a password.
	URL             string
	Token           string
	CredentialsFile string
	// CAFile verifies the server. CertFile and KeyFile identify this client.
	CAFile, CertFile, KeyFile string
	// Owner is the name or id of a user who may run the server, if that is on this machine, or AnyOwner. This process's
	// user and root always may. If Owner is empty, a login or TLS lifts the check.
	Owner string

	Name string // shown by the server's monitoring
	// FailFast makes a server that is down at the start an error, as a command for a person should.
	FailFast bool
	Log      *slog.Logger
}

// Connect returns a connection that reconnects without limit. A server that is not up yet is no
// error, so that processes start in any order. One that refuses the credentials is.
func Connect(remote Remote) (*nats.Conn, error) {
	remote.Log = cmp.Or(remote.Log, slog.New(slog.DiscardHandler))
	options, err := remote.options()
	if err != nil {
		return nil, err
	}
	address := Redact(remote.URL)
	conn, err := nats.Connect(remote.URL, options...)
	if isDown(err) && !remote.FailFast {
		remote.Log.Warn("NATS is not reachable yet; trying until it is", "url", address)
		options = append(options, nats.RetryOnFailedConnect(true), nats.ConnectHandler(logConnected(remote.Log)))
		conn, err = nats.Connect(remote.URL, options...)
	}
	switch {
	case err == nil:
		return conn, nil
	case isDown(err):
		return nil, fmt.Errorf("no NATS server answers at %s: start `sluice serve`, or name a server with --nats", address)
	case errors.Is(err, nats.ErrAuthorization):
		return nil, fmt.Errorf("NATS at %s refused the login: check the token, the password or the credentials file "+
			"(a Sluice without --nats-token admits only its own user)", address)
	case strings.HasPrefix(err.Error(), "parse "): // such an error repeats the URL, with its password
		return nil, fmt.Errorf("the NATS address %q must look like nats://HOST:4222", address)
	default:
		return nil, fmt.Errorf("cannot connect to NATS at %s: %w", address, err)
	}
}

func isDown(err error) bool {
	network, ok := errors.AsType[*net.OpError](err)
	return ok && network.Op != "remote error" /* a TLS alert */ || errors.Is(err, nats.ErrNoServers) || errors.Is(err, io.EOF)
}

func (r Remote) options() ([]nats.Option, error) {
	options, err := r.ownerOptions()
	if err != nil {
		return nil, err
	}
	options = append(options, commonOptions(r.Name, r.Log)...)
	options = append(options, nats.Token(r.Token))
	if r.CredentialsFile != "" {
		if _, err := os.Stat(r.CredentialsFile); err != nil {
			return nil, fmt.Errorf("cannot read the NATS credentials: %w", err)
		}
		options = append(options, nats.UserCredentials(r.CredentialsFile))
	}
	if r.CAFile != "" {
		options = append(options, nats.RootCAs(r.CAFile))
	}
	if (r.CertFile == "") != (r.KeyFile == "") {
		return nil, errors.New("a client certificate for NATS needs both the certificate and its key")
	}
	if r.CertFile != "" {
		options = append(options, nats.ClientCert(r.CertFile, r.KeyFile))
	}
	return options, nil
}

func commonOptions(name string, log *slog.Logger) []nats.Option {
	refused := false // since the connection was lost; nats.go calls one handler at a time
	limited := limitlog.New(log)
	return []nats.Option{
		nats.Name(name),
		nats.MaxReconnects(-1),
		nats.IgnoreAuthErrorAbort(),
		// Workers must be back before an orchestrator takes them for dead.
		nats.ReconnectWait(200 * time.Millisecond),
		nats.ReconnectJitter(100*time.Millisecond, 300*time.Millisecond),
		nats.PingInterval(5 * time.Second),
		nats.MaxPingsOutstanding(3),
		nats.DisconnectErrHandler(func(conn *nats.Conn, err error) {
			refused = false
			if !conn.IsClosed() {
				log.Warn("lost the connection to NATS; trying until it is back", "error", err)
			}
		}),
		nats.ReconnectErrHandler(func(_ *nats.Conn, err error) {
			if refused || isDown(err) || errors.Is(err, nats.ErrTimeout) {
				return
			}
			refused = true
			if _, untrusted := errors.AsType[untrustedError](err); untrusted {
				log.Error("a server that is not trusted has NATS's port; trying on", "error", err)
			} else {
				log.Error("NATS is up, and does not let this process in: check the token, the credentials and TLS; trying on", "error", err)
			}
		}),
		nats.ReconnectHandler(logConnected(log)),
		nats.ErrorHandler(func(_ *nats.Conn, subscription *nats.Subscription, err error) {
			if !refused || !errors.Is(err, nats.ErrAuthorization) {
				logClientError(limited, subscription, err)
			}
		}),
	}
}

func logConnected(log *slog.Logger) nats.ConnHandler {
	return func(conn *nats.Conn) { log.Info("connected to NATS", "url", Redact(conn.ConnectedUrl())) }
}

// login matches a URL up to its last @, with any scheme as group 1.
var login = regexp.MustCompile(`(?s)^(.*?://)?.*@`)

// Tokens returns the tokens that it may log in with, from Token and from the URLs. A server that takes one has no other accounts.
func (r Remote) Tokens() (tokens []string) {
	if r.Token != "" {
		tokens = append(tokens, r.Token)
	}
	for server := range strings.SplitSeq(r.URL, ",") {
		found := login.FindStringSubmatch(strings.TrimSpace(server))
		if found == nil {
			continue
		}
		user := strings.TrimSuffix(found[0][len(found[1]):], "@")
		if token, err := url.PathUnescape(user); err == nil && !strings.Contains(user, ":") { // Connect refuses a bad escape
			tokens = append(tokens, token)
		}
	}
	return tokens
}

// Redact removes users, passwords and tokens from a list of server URLs.
func Redact(urls string) string {
	servers := strings.Split(urls, ",")
	for i, server := range servers {
		servers[i] = login.ReplaceAllString(server, "$1")
	}
	return strings.Join(servers, ",")
}
