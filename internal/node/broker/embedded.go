// Package broker runs an embedded NATS server, or connects to an outside one.
package broker

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/host/limitlog"
)

const (
	maxConnections = 512
	// The server shares the Go heap with the rest of the process. So its buffers follow the allowance, from these
	// sizes up to NATS's defaults.
	leastPendingBytes, leastUnstoredBytes = 16 << 20, 4 << 20
	// loginTimeout is how long a connection may stay open without logging in.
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

type Server struct {
	nats    *server.Server
	config  Config
	lock    *flock.Flock // nil without a data folder
	storage storageWatch
	port    port
	// ownToken is what this process's connections give. To the server they look like those that the port relays.
	ownToken string
}

// Start returns once the server takes connections.
func Start(config Config) (*Server, error) {
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	s := &Server{config: config, ownToken: rand.Text()}
	if err := s.open(); err != nil {
		s.Close()
		return nil, err
	}
	if config.Listen != "" {
		go s.port.serve(s.nats)
	}
	return s, nil
}

func (s *Server) open() (err error) {
	if s.config.DataDir != "" {
		s.lock, err = openFolder(s.config.DataDir)
		if err != nil {
			return err
		}
	}
	if s.config.Listen != "" {
		s.port.listener, err = listen(s.config)
		if err != nil {
			return err
		}
	}
	if err := s.start(s.config.options()); err != nil || s.config.DataDir == "" {
		return err
	}
	return s.watchStorage()
}

func (c Config) options() *server.Options {
	return &server.Options{
		NoSigs:     true,
		DontListen: true,
		JetStream:  c.DataDir != "",
		StoreDir:   c.DataDir,
		SyncAlways: true, // an acknowledged job must survive a power cut

		AuthTimeout: loginTimeout.Seconds(),
		MaxConn:     maxConnections,
		// The server drops a connection that falls further behind.
		MaxPending: max(leastPendingBytes, c.AllowanceBytes/8),
		// When so much waits to be written to one stream, it answers a further publish with status 429.
		StreamMaxBufferedSize: max(leastUnstoredBytes, c.AllowanceBytes/8),
		JetStreamMaxStore:     anyStoreBytes,
	}
}

func (s *Server) start(options *server.Options) (err error) {
	log := limitlog.New(s.config.Log)
	s.port.log = log
	options.CustomClientAuthentication = &authenticator{token: s.config.Token, ownToken: s.ownToken, port: &s.port, log: log}
	s.nats, err = server.NewServer(options)
	if err != nil {
		return fmt.Errorf("cannot start NATS: %w", err)
	}
	logger := &serverLog{log: log, peer: s.port.peer, onError: s.storage.onServerError, fatal: make(chan string, 1)}
	s.nats.SetLogger(logger, false, false)
	s.nats.Start()
	for {
		select {
		case message := <-logger.fatal:
			return fmt.Errorf("cannot start NATS: %s", message) // it reports this only in its log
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

// Connect returns a connection that does not go through the network.
func (s *Server) Connect(name string) (*nats.Conn, error) {
	options := append(commonOptions(name, s.config.Log), nats.InProcessServer(s.nats), nats.Token(s.ownToken))
	conn, err := nats.Connect("", options...)
	if err == nil {
		s.port.backpressure.watch(conn)
	}
	return conn, err
}

// URL is where other processes connect, and empty if the server does not listen.
func (s *Server) URL() string {
	if s.config.Listen == "" {
		return ""
	}
	return "nats://" + s.port.listener.Addr().String()
}

// Close stops the server and unlocks its folder. Close its connections first, or they try to reconnect.
func (s *Server) Close() {
	if s.port.listener != nil {
		s.port.listener.Close()
	}
	s.storage.close()
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	if s.lock != nil {
		_ = s.lock.Unlock() // the lock ends with the process in any case
	}
}
