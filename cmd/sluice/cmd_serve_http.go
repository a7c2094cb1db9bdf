package main

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sluice/sluice/internal/node"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/orchestrator/httpapi"
)

// serverState is what /health tells.
type serverState struct {
	node     *node.Node
	loaded   atomic.Bool
	draining chan struct{}                  // is closed at the first signal
	loading  atomic.Pointer[httpapi.Health] // the progress, or why loading failed
}

func (s *serverState) setProgress(status string) {
	s.loading.Store(&httpapi.Health{Status: "loading", Message: status})
}

// phases shows the download or conversion that is under way, or else the phase of the start. A part fetches in the midst of loading.
type phases struct {
	show    func(status string)
	current atomic.Pointer[string]
}

func newPhases(show func(status string), first string) *phases {
	p := &phases{show: show}
	p.enter(first)
	return p
}

func (p *phases) enter(phase string) {
	p.current.Store(&phase)
	p.show(phase)
}

func (p *phases) showTask(status string) { p.show(cmp.Or(status, *p.current.Load())) }

// showFailure keeps /health answering for a while, so that whoever waits for the server learns why it will not come.
func (s *serverState) showFailure(ctx context.Context, err error, linger time.Duration) {
	s.loading.Store(&httpapi.Health{Status: "error", Message: err.Error()})
	select {
	case <-ctx.Done():
	case <-time.After(linger):
	}
}

func (s *serverState) health() httpapi.Health {
	select {
	case <-s.draining:
		return httpapi.Health{Status: "ok", Message: "draining"}
	default:
	}
	if !s.loaded.Load() {
		return *cmp.Or(s.loading.Load(), &httpapi.Health{Status: "loading"})
	}
	state, fault := s.node.State()
	skew, isShutOut := s.node.Skew.State(time.Now())
	switch {
	case fault != nil:
		return httpapi.Health{Status: "error", Message: fault.Error()}
	case !s.node.Conn.IsConnected():
		return httpapi.Health{Status: "error", Message: "no connection to NATS", IsOutage: true}
	case s.node.Orchestrator != nil:
		return s.orchestratorHealth()
	case isShutOut: // which a restart would not mend
		return httpapi.Health{Status: "ok", Message: skew}
	}
	// A spare is ready, or whoever replaces a part would wait for ever to stop the old one.
	return httpapi.Health{Status: "ok", Serving: state == "" || state == protocol.PartSpare, Message: cmp.Or(state, skew)}
}

// orchestratorHealth does not make a fault of the queue an error: direct jobs go on, and a restart would not mend it.
func (s *serverState) orchestratorHealth() httpapi.Health {
	health := s.node.Orchestrator.Health()
	if health.Degraded {
		return httpapi.Health{Status: "degraded", Serving: health.Serving, Message: health.Message}
	}
	return httpapi.Health{Status: "ok", Serving: health.Serving, Message: health.Message}
}

// serveHTTP serves in the background, if config has an address. If that fails it calls onFailure, and stop says why.
func serveHTTP(a *app, config httpapi.Config, state *serverState, onFailure func()) (url string, stop func() error, err error) {
	if config.Address == "" {
		return "", func() error { return nil }, nil
	}
	config.Orchestrator, config.Health, config.Log = state.node.Orchestrator, state.health, a.log
	config.Draining = state.draining
	server, err := httpapi.Listen(config)
	if err != nil {
		return "", nil, err
	}
	ctx, cancel := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() {
		served <- server.Serve(ctx)
		onFailure()
	}()
	return "http://" + server.Addr().String(), sync.OnceValue(func() error {
		cancel()
		return <-served
	}), nil
}
