// Package broker runs an embedded NATS server, or connects to an outside one.
package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

const (
	maxConnections = 512
	// The server shares the Go heap with the rest of the process. So its buffers follow the allowance, from these
	// sizes up to NATS's defaults.
	leastPendingBytes, leastUnstoredBytes = 16 << 20, 4 << 20
	// loginTimeout is how long a connection may hold its place before it says who it is.
	loginTimeout = 5 * time.Second
)

// Config describes an embedded server. The zero value opens no port and touches no file.
type Config struct {
	// Listen is HOST:PORT, where port 0 is any free one. Only loopback may go without Token.
	Listen string
	// Token is what every connection by the port must give. Without one, only this process's user may connect.
	Token string
	// DataDir turns JetStream on. It is locked while the server runs.
	DataDir string
	// AllowanceBytes is the process's memory for requests.
	AllowanceBytes int64
	Log            *slog.Logger
}

// Server is an embedded NATS server.
type Server struct {
	nats    *server.Server
	config  Config
	lock    *flock.Flock // nil without a data folder
	storage storageWatch
}

// Start returns once the server takes connections.
func Start(config Config) (*Server, error) {
	if config.Log == nil {
		config.Log = slog.New(slog.DiscardHandler)
	}
	options, err := config.options()
	if err != nil {
		return nil, err
	}
	s := &Server{config: config}
	if config.DataDir != "" {
		if s.lock, err = openFolder(config.DataDir); err != nil {
			return nil, err
		}
	}
	err = s.start(options)
	if err == nil && config.DataDir != "" {
		err = s.watchStorage()
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (c Config) options() (*server.Options, error) {
	options := &server.Options{
		NoSigs:     true,
		DontListen: c.Listen == "",
		JetStream:  c.DataDir != "",
		StoreDir:   c.DataDir,
		SyncAlways: true, // an acknowledged job must survive a power cut

		AuthTimeout: loginTimeout.Seconds(),
		MaxConn:     maxConnections,
		// The server drops a connection that falls further behind.
		MaxPending: max(leastPendingBytes, c.AllowanceBytes/8),
		// When so much waits to be written to one stream, it answers a further publish with status 429.
		StreamMaxBufferedSize: max(leastUnstoredBytes, c.AllowanceBytes/4),
		JetStreamMaxStore:     anyStoreBytes,
	}
	if c.Listen == "" {
		return options, nil
	}
	host, portText, err := net.SplitHostPort(c.Listen)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if err != nil || portErr != nil {
		return nil, fmt.Errorf("the NATS address %q must be HOST:PORT, such as 127.0.0.1:4222", c.Listen)
	}
	if c.Token == "" && host != "localhost" && !net.ParseIP(host).IsLoopback() {
		return nil, fmt.Errorf("NATS on %s would be open to other machines: set --nats-token, or listen on 127.0.0.1", c.Listen)
	}
	options.Host, options.Port = host, int(port)
	if port == 0 {
		options.Port = server.RANDOM_PORT
	}
	return options, nil
}

func (s *Server) start(options *server.Options) (err error) {
	log := &limitedLog{log: s.config.Log}
	options.CustomClientAuthentication = &admission{token: s.config.Token, listener: func() net.Addr { return s.nats.Addr() }, log: log}
	if s.nats, err = server.NewServer(options); err != nil {
		return fmt.Errorf("cannot start NATS: %w", err)
	}
	logger := &serverLog{log: log, onError: s.storage.hear, fatal: make(chan string, 1)}
	s.nats.SetLogger(logger, false, false)
	s.nats.Start()
	for {
		select {
		case message := <-logger.fatal:
			return s.explain(message)
		default:
		}
		if s.nats.ReadyForConnections(50 * time.Millisecond) {
			return nil
		}
		if !s.nats.Running() && len(logger.fatal) == 0 {
			return errors.New("NATS stopped while it was starting")
		}
	}
}

// explain rewords the server's last log line, which is the only way in which it reports a failed start.
func (s *Server) explain(message string) error {
	if _, cause, found := strings.Cut(message, "bind: "); found {
		return fmt.Errorf("NATS cannot listen on %s (%s): choose another address with --nats-listen, or use a running server with --nats",
			s.config.Listen, strings.Trim(cause, `".`))
	}
	return fmt.Errorf("cannot start NATS: %s", message)
}

// Connect returns a connection that does not go through the network.
func (s *Server) Connect(name string) (*nats.Conn, error) {
	options := append(commonOptions(name, s.config.Log), nats.InProcessServer(s.nats))
	return nats.Connect("", options...)
}

// URL is where other processes connect, and empty if the server does not listen.
func (s *Server) URL() string {
	if s.config.Listen == "" {
		return ""
	}
	return "nats://" + s.nats.Addr().String()
}

// Close stops the server and unlocks its folder. Close its connections first, or they try to reconnect.
func (s *Server) Close() {
	s.storage.close()
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	if s.lock != nil {
		_ = s.lock.Unlock() // the lock ends with the process in any case
	}
}
