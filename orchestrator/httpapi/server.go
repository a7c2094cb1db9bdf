// Package httpapi is the HTTP front of an orchestrator: OpenAI's API, health,
// Prometheus, the summary, and a page that shows it. It is closed by default: it binds to
// loopback unless it has a token, and refuses web pages of other origins.
package httpapi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/openai"
)

// Config says where to listen and what to serve. A route whose source is nil is absent.
type Config struct {
	// Address is host:port, by default 127.0.0.1:8000.
	Address string
	// Token, if set, must come as a bearer token with every request, except those
	// for /health and the page's files. An address that is not loopback needs one.
	Token string
	// AllowedOrigins are the other origins, such as https://chat.example.com,
	// whose pages may call this server. "*" allows all.
	AllowedOrigins []string

	Health    func() Health
	Summary   func(ctx context.Context) (metrics.Summary, error)
	Collector prometheus.Collector
	// Submit runs a job, and emits each of its deltas and then its result, as JSON.
	Submit func(ctx context.Context, job []byte, emit func(event []byte) error) error
	// Pipeline runs the jobs of OpenAI's routes.
	Pipeline Pipeline

	Log *slog.Logger
}

// Pipeline is what OpenAI's routes need of an orchestrator.
type Pipeline = openai.Pipeline

// ownAllowanceBytes is for a server without a pipeline, such as a worker's for /health.
const ownAllowanceBytes = 4 << 20

// limits bound what one client can hold.
type limits struct {
	headerBytes, connections int
	bodyBytes                int64
	header, body             time.Duration // to send each
	write                    time.Duration // to take an answer, or one event of a stream
	keepAlive                time.Duration // of silence in a stream
	crowdedHeader            time.Duration // to send the first header while many connections are open
	idle, shutdown           time.Duration
}

func defaultLimits() limits {
	return limits{
		headerBytes: 32 << 10, connections: 4096, bodyBytes: 1 << 20,
		header: 10 * time.Second, body: 30 * time.Second, write: 30 * time.Second,
		keepAlive: 2 * time.Second, crowdedHeader: time.Second, idle: 2 * time.Minute, shutdown: 2 * time.Second,
	}
}

// Server is an HTTP server that holds its port.
type Server struct {
	config    Config
	limits    limits
	listener  *net.TCPListener
	handler   http.Handler
	allowance *allowance.Allowance
}

// Listen checks the configuration and takes the port. Call [Server.Serve] or
// [Server.Close] next.
func Listen(config Config) (*Server, error) {
	config.Address = cmp.Or(config.Address, "127.0.0.1:8000")
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler))
	origins, err := parseOrigins(config.AllowedOrigins)
	if err != nil {
		return nil, err
	}
	address, err := net.ResolveTCPAddr("tcp", config.Address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: %w; give --listen as host:port", config.Address, err)
	}
	if !address.IP.IsLoopback() && config.Token == "" {
		return nil, fmt.Errorf("other machines can reach %s: set --token, or listen on 127.0.0.1", config.Address)
	}
	s := &Server{config: config, limits: defaultLimits(), allowance: allowance.New(ownAllowanceBytes)}
	if config.Pipeline != nil {
		s.allowance = config.Pipeline.Allowance()
	}
	routes, err := s.routes()
	if err != nil {
		return nil, err
	}
	s.handler = s.guard(origins, routes)
	if s.listener, err = net.ListenTCP("tcp", address); err != nil {
		return nil, fmt.Errorf("%w; choose another address with --listen", err)
	}
	return s, nil
}

// Addr is the address that the server listens on.
func (s *Server) Addr() net.Addr { return s.listener.Addr() }

// Close gives up the port of a server that will not serve.
func (s *Server) Close() error { return s.listener.Close() }

// Serve answers requests until ctx ends, gives those under way two seconds, and
// returns nil. So drain the orchestrator first.
func (s *Server) Serve(ctx context.Context) error {
	listener := &listener{
		TCPListener: s.listener, allowance: s.allowance, limits: s.limits, lingering: make(chan struct{}, maxLingering),
	}
	server := &http.Server{
		Handler:           listener.limitKeepAlive(s.handler),
		MaxHeaderBytes:    s.limits.headerBytes,
		ReadHeaderTimeout: s.limits.header,
		ReadTimeout:       s.limits.body,
		WriteTimeout:      s.limits.write,
		IdleTimeout:       s.limits.idle,
		ConnState:         noteState,
		ErrorLog:          slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
	}
	stopped := make(chan struct{})
	defer context.AfterFunc(ctx, func() {
		defer close(stopped)
		grace, cancel := context.WithTimeout(context.WithoutCancel(ctx), s.limits.shutdown)
		defer cancel()
		if server.Shutdown(grace) != nil {
			server.Close()
		}
	})()
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	<-stopped
	return nil
}
