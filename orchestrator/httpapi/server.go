// Package httpapi is the HTTP front of an orchestrator: OpenAI's and Anthropic's APIs, health,
// Prometheus, the summary, and a page that shows it. It is closed by default: it binds to
// loopback unless it has a token, and refuses web pages of other origins. The routes are listed in routes.go.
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

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/host/peer"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/requestlog"
)

// Config says where to listen and what to serve.
type Config struct {
	// Address is host:port, by default 127.0.0.1:8000.
	Address string
	// Token, if set, must come as a bearer token or as x-api-key with every request, except those
	// for /health and the page's files. An address that is not loopback needs one.
	Token string
	// AllowedOrigins are the other origins, such as https://chat.example.com,
	// whose pages may call this server. "*" allows all.
	AllowedOrigins []string

	// Orchestrator runs the jobs. Without one, as in a worker, there are only /health and /metrics.
	Orchestrator *orchestrator.Orchestrator
	// Health answers /health, which is absent without it.
	Health func() Health
	// Draining, if set, is closed when the process takes no more jobs. Connections are then no longer kept alive, since a
	// client that retries on the same one would never get past a load balancer to another server.
	Draining <-chan struct{}
	// RequestLog, if set, gets a line for each request that no job's line tells of.
	RequestLog *requestlog.Log
	Log        *slog.Logger
}

// pipeline is what the routes use of an orchestrator. Tests put a slow or failing one in its place.
type pipeline interface {
	dialect.Catalog
	Run(ctx context.Context, job client.Job, onDelta func(client.Delta) error) client.Result
	Summary(ctx context.Context) (metrics.Summary, error)
	History(ctx context.Context, query metrics.HistoryQuery) (metrics.History, error)
	Explain(ctx context.Context, batch, id string) (metrics.Explanations, error)
	Metrics() *aggregate.Aggregator
	Allowance() *allowance.Allowance
	Batches() *batches.Service
}

// ownAllowanceBytes is for a server without an orchestrator, such as a worker's for /health.
const ownAllowanceBytes = 4 << 20

// limits bound what one client can hold.
type limits struct {
	headerBytes, connections int
	bodyBytes, fileBytes     int64
	header                   time.Duration // to send the headers
	body                     time.Duration // of silence in a body; see intake.Pace
	write                    time.Duration // to take an answer, or one event of a stream
	keepAlive                time.Duration // of silence in a stream
	crowdedHeader            time.Duration // to send the first header while many connections are open
	idle, shutdown           time.Duration
}

func defaultLimits() limits {
	return limits{
		headerBytes: 32 << 10, connections: 4096, bodyBytes: wire.MaxJobBytes, fileBytes: batches.MaxFileBytes,
		header: 10 * time.Second, body: 30 * time.Second, write: 30 * time.Second,
		keepAlive: 2 * time.Second, crowdedHeader: time.Second, idle: 2 * time.Minute, shutdown: 2 * time.Second,
	}
}

// Server is an HTTP server that holds its port.
type Server struct {
	config    Config
	pipeline  pipeline // nil without an orchestrator
	limits    limits
	listener  *net.TCPListener
	handler   http.Handler
	allowance *allowance.Allowance
	userOf    func(local, remote net.Addr) (peer.User, error)
}

// Listen checks the configuration and takes the port. Call [Server.Serve] or
// [Server.Close] next.
func Listen(config Config) (*Server, error) {
	if config.Orchestrator == nil {
		return listen(config, nil, defaultLimits())
	}
	return listen(config, config.Orchestrator, defaultLimits())
}

func listen(config Config, pipeline pipeline, limits limits) (*Server, error) {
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
	s := &Server{config: config, pipeline: pipeline, limits: limits, allowance: allowance.New(ownAllowanceBytes), userOf: peer.Owner}
	if pipeline != nil {
		s.allowance = pipeline.Allowance()
	}
	routes := s.routes()
	s.handler = s.observe(routes, s.guard(origins, methodsOf(routes), s.router(routes)))
	s.listener, err = net.ListenTCP("tcp", address)
	if err != nil {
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
		report: s.reportConnection,
	}
	server := &http.Server{
		Handler:           listener.handle(s.handler),
		MaxHeaderBytes:    s.limits.headerBytes,
		ReadHeaderTimeout: s.limits.header,
		ReadTimeout:       s.limits.body,
		WriteTimeout:      s.limits.write,
		IdleTimeout:       s.limits.idle,
		ConnContext:       withConnection,
		ConnState:         onConnState,
		ErrorLog:          slog.NewLogLogger(s.config.Log.Handler(), slog.LevelWarn),
	}
	go func() {
		select {
		case <-s.config.Draining:
			server.SetKeepAlivesEnabled(false)
		case <-ctx.Done():
		}
	}()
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
