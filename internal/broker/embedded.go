// Package broker runs an embedded NATS server, or connects to an outside one.
package broker

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
)

// Config describes an embedded server. The zero value opens no port and touches no file.
type Config struct {
	// Listen is HOST:PORT, where port 0 is any free one. Only loopback may go without Token.
	Listen string
	Token  string
	// DataDir turns JetStream on. It is locked while the server runs.
	DataDir string
	Log     *slog.Logger
}

// Server is an embedded NATS server.
type Server struct {
	nats   *server.Server
	config Config
	lock   *flock.Flock // nil without a data folder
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
		if s.lock, err = lockFolder(config.DataDir); err != nil {
			return nil, err
		}
	}
	if err := s.start(options); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (c Config) options() (*server.Options, error) {
	options := &server.Options{
		NoSigs:        true,
		DontListen:    c.Listen == "",
		Authorization: c.Token,
		JetStream:     c.DataDir != "",
		StoreDir:      c.DataDir,
		SyncAlways:    true, // an acknowledged job must survive a power cut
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

// lockFolder is needed because two servers open one store without complaint, and then lose messages.
func lockFolder(dir string) (*flock.Flock, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot make the data folder (choose another with --data-dir): %w", err)
	}
	lock := flock.New(filepath.Join(dir, "lock"))
	locked, err := lock.TryLock()
	if err != nil {
		return nil, fmt.Errorf("cannot lock the data folder (choose another with --data-dir): %w", err)
	}
	if !locked {
		return nil, fmt.Errorf("another process is using the data folder %s: stop it, or choose another with --data-dir", dir)
	}
	return lock, nil
}

func (s *Server) start(options *server.Options) (err error) {
	if s.nats, err = server.NewServer(options); err != nil {
		return fmt.Errorf("cannot start NATS: %w", err)
	}
	logger := &serverLog{log: s.config.Log, fatal: make(chan string, 1)}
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
	options := append(commonOptions(name, s.config.Log), nats.InProcessServer(s.nats), nats.Token(s.config.Token))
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
	if s.nats != nil {
		s.nats.Shutdown()
		s.nats.WaitForShutdown()
	}
	if s.lock != nil {
		_ = s.lock.Unlock() // the lock ends with the process in any case
	}
}

// serverLog implements server.Logger.
type serverLog struct {
	log   *slog.Logger
	fatal chan string
}

func (*serverLog) Noticef(string, ...any) {}
func (*serverLog) Debugf(string, ...any)  {}
func (*serverLog) Tracef(string, ...any)  {}

func (l *serverLog) Warnf(format string, args ...any) {
	l.log.Debug("NATS server", "warning", fmt.Sprintf(format, args...))
}

func (l *serverLog) Errorf(format string, args ...any) {
	l.log.Warn("NATS server", "error", fmt.Sprintf(format, args...))
}

func (l *serverLog) Fatalf(format string, args ...any) {
	select {
	case l.fatal <- fmt.Sprintf(format, args...):
	default:
	}
}
