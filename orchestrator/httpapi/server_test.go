package httpapi

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/aggregate"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/batches"
)

type emitter = func(client.Delta) error

// fake is a server's configuration, with a pipeline whose answers a test writes.
type fake struct {
	Config
	pipeline   // nil: other tests cover the routes of models and of the history
	aggregator *aggregate.Aggregator
	allowance  *allowance.Allowance
	summary    func() metrics.Summary
	run        func(ctx context.Context, job client.Job, emit emitter) client.Result
}

func (f fake) Metrics() *aggregate.Aggregator                   { return f.aggregator }
func (f fake) Allowance() *allowance.Allowance                  { return f.allowance }
func (f fake) Batches() *batches.Service                        { return nil }
func (f fake) Summary(context.Context) (metrics.Summary, error) { return f.summary(), nil }
func (f fake) Run(ctx context.Context, job client.Job, emit emitter) client.Result {
	return f.run(ctx, job, emit)
}

func testConfig() fake {
	a := aggregate.New(aggregate.Config{Stages: []string{"only"}})
	health := func() Health { return Health{Status: "ok", Serving: true, Message: "a detail"} }
	return fake{
		Config: Config{Address: "127.0.0.1:0", Health: health}, aggregator: a, allowance: allowance.New(ownAllowanceBytes),
		summary: func() metrics.Summary { return a.Summary() },
		run: func(_ context.Context, job client.Job, emit emitter) client.Result {
			if emit != nil {
				_ = emit(client.Delta{Text: job.Prompt.Text})
			}
			return client.Result{Text: job.Prompt.Text}
		},
	}
}

// serve returns the address of a server that ends with the test. Without config.run it has no orchestrator.
func serve(t *testing.T, config fake, changes ...func(*limits)) string {
	t.Helper()
	limits := defaultLimits()
	for _, change := range changes {
		change(&limits)
	}
	var jobs pipeline
	if config.run != nil {
		jobs = config
	}
	s, err := listen(config.Config, jobs, limits)
	if err != nil {
		t.Fatal(err)
	}
	return serveUntilTheEnd(t, s)
}

func serveUntilTheEnd(t *testing.T, s *Server) string {
	done := make(chan error)
	go func() { done <- s.Serve(t.Context()) }()
	t.Cleanup(func() {
		if err := <-done; err != nil {
			t.Error(err)
		}
	})
	return s.Addr().String()
}

func dial(t *testing.T, address, send string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	_, _ = io.WriteString(conn, send) // the server may refuse before it has read all
	return conn
}

// exchange is a request, as it goes on the wire, and what must come back.
type exchange struct {
	line, headers, body string
	status              int
	contains            string // in the headers or the body
}

func (e exchange) check(t *testing.T, address string) string {
	t.Helper()
	headers := strings.TrimSpace(e.headers)
	if !strings.Contains(headers, "Host:") {
		headers += "\nHost: " + address
	}
	if !strings.Contains(headers, "Content-Length") && !strings.Contains(headers, "chunked") {
		headers += fmt.Sprint("\nContent-Length: ", len(e.body))
	}
	conn := dial(t, address, fmt.Sprintf("%s HTTP/1.1\n%s\n\n%s", e.line, strings.TrimSpace(headers), e.body))
	defer conn.Close()
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatalf("%s: %v", e.line, err)
	}
	var answer strings.Builder
	_ = response.Header.Write(&answer)
	_, _ = io.Copy(&answer, response.Body)
	if response.StatusCode != e.status || !strings.Contains(answer.String(), e.contains) {
		t.Errorf("%s with %.80q: want %d with %q, got %d: %.600s", e.line, e.headers, e.status, e.contains, response.StatusCode,
			&answer)
	}
	return answer.String()
}

func checkAll(t *testing.T, address string, exchanges []exchange) {
	t.Helper()
	for _, e := range exchanges {
		e.check(t, address)
	}
}

func TestRoutes(t *testing.T) {
	checkAll(t, serve(t, testConfig()), []exchange{
		{line: "GET /health", status: 200, contains: `{"status":"ok","maintenance":"serving","message":"a detail"}`},
		{line: "GET /v1/stats", status: 200, contains: `"e2e_stage_0_wall_time_ms":0`},
		{line: "GET /metrics", status: 200, contains: `sluice_e2e_request_latency_seconds_bucket{le="640"} 0`},
		{line: "GET /", status: 200, contains: "Content-Security-Policy: default-src 'none'"},
		{line: "GET /js/chat/chat.js", status: 200, contains: "text/javascript"},
		{line: "GET /js/chat/", status: 404},
		{line: "GET /js/..%2Findex.html", status: 404},
		{line: "POST /v1/jobs", body: `{"prompt":"a","stream":true}`, status: 200, contains: `"seq":0,"text":"a"}` + "\n" + `{"type"`},
		{line: "POST /v1/jobs", body: `{"id":"a"}`, status: 200, contains: `{"type":"result","id":"a","error":{"code":"invalid_job"`},
		{line: "GET /v1/stats", status: 200, contains: `"invalid_job":1`},
		{line: "GET /v1/jobs", status: 405},
		{line: "GET /page/index.html", status: 404},
	})
}

func TestHealthStatuses(t *testing.T) {
	for health, statuses := range map[Health][3]int{
		{Status: "loading"}: {200, 503, 200}, {Status: "ok"}: {200, 503, 200}, {Status: "ok", Serving: true}: {200, 200, 200},
		{Status: "error"}: {503, 503, 503}, {Status: "error", IsOutage: true}: {503, 503, 200},
	} {
		address := serve(t, fake{Config: Config{Address: "localhost:0", Health: func() Health { return health }}})
		answer := exchange{line: "GET /health", status: statuses[0], contains: health.Status}.check(t, address)
		if strings.Contains(answer, "maintenance") != health.Serving {
			t.Errorf("%+v gave %s", health, answer)
		}
		checkAll(t, address, []exchange{
			{line: "GET /health?ready", status: statuses[1]}, {line: "GET /health?live", status: statuses[2]}, {line: "GET /v1/stats", status: 404},
		})
	}
}

func TestADrainingServerClosesIdleConnections(t *testing.T) {
	draining := make(chan struct{})
	conn, err := net.Dial("tcp", serve(t, fake{Config: Config{Address: "localhost:0", Draining: draining}}))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n")
	replies := bufio.NewReader(conn)
	response, err := http.ReadResponse(replies, nil)
	if err != nil || response.Close {
		t.Fatalf("the connection is not kept alive: %v", err)
	}
	defer response.Body.Close()
	close(draining)
	_ = conn.SetReadDeadline(time.Now().Add(defaultLimits().idle / 2)) // the connection is open
	if _, err := io.Copy(io.Discard, replies); err != nil {
		t.Errorf("it stays open: %v", err)
	}
}

func TestListenRefuses(t *testing.T) {
	for want, configs := range map[string][]Config{
		"--token":       {{Address: ":0"}, {Address: "0.0.0.0:0"}, {Address: "[::]:0"}},
		"--listen":      {{Address: "8000"}, {Address: serve(t, testConfig())}},
		"not an origin": {{AllowedOrigins: []string{"example.com"}}, {AllowedOrigins: []string{"https://example.com/chat"}}},
	} {
		for _, config := range configs {
			if _, err := Listen(config); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%+v: want an error with %q, got %v", config, want, err)
			}
		}
	}
}

func TestOtherOriginsAndHostNames(t *testing.T) {
	config := testConfig()
	config.AllowedOrigins = []string{"HTTPS://Chat.example:443/"}
	address := serve(t, config)
	checkAll(t, address, []exchange{
		{line: "GET /v1/stats", headers: "Host: rebound.example:8000", status: 403, contains: "host_not_allowed"},
		{line: "GET /v1/stats", headers: "Host: 127.0.0.1.example", status: 403},
		{line: "POST /v1/jobs", headers: "Host: rebound.example\nOrigin: http://rebound.example", status: 403},
		{line: "GET /v1/stats", headers: "Host: LOCALHOST:8000", status: 200},
		{line: "GET /v1/stats", headers: "Host: [::1]:8000", status: 200},
		{line: "POST /v1/jobs", headers: "Origin: http://" + address, status: 200},
		{line: "POST /v1/jobs", headers: "Origin: http://127.0.0.1:1", status: 403, contains: "origin_not_allowed"},
		{line: "POST /v1/jobs", headers: "Origin: null", status: 403},
		{line: "OPTIONS /v1/jobs", headers: "Origin: https://other.example", status: 403},
		{line: "POST /v1/jobs", headers: "Origin: https://chat.example", status: 200, contains: "Allow-Origin: https://chat.example"},
		{line: "OPTIONS /v1/jobs", headers: "Origin: https://chat.example\nAccess-Control-Request-Headers: authorization", status: 204,
			contains: "Allow-Headers: authorization"},
	})
}

func TestToken(t *testing.T) {
	config := testConfig()
	config.Token = "s3cret"
	checkAll(t, serve(t, config), []exchange{
		{line: "GET /v1/stats", status: 401, contains: "Www-Authenticate: Bearer"},
		{line: "GET /metrics", headers: "Authorization: Bearer s3cre", status: 401},
		{line: "POST /v1/jobs", headers: "Authorization: Basic s3cret", status: 401},
		{line: "GET /v1/later", status: 401},
		{line: "GET /metrics", headers: "Authorization: bearer s3cret\nHost: sluice:8000", status: 200},
		{line: "GET /metrics", headers: "Authorization: Bearer s3cret\nOrigin: https://other.example", status: 403},
		{line: "GET /", status: 200},
		{line: "GET /health", status: 200, contains: `"serving","needs_token":true}`},
		{line: "GET /health", headers: "Authorization: Bearer s3cret", status: 200, contains: "a detail"},
	})
}

func TestSizeLimits(t *testing.T) {
	checkAll(t, serve(t, testConfig(), func(l *limits) { l.bodyBytes, l.headerBytes = 16, 100 }), []exchange{
		{line: "POST /v1/jobs", body: strings.Repeat("x", 16), status: 200},
		{line: "POST /v1/jobs", headers: "Content-Length: 999999999", status: 400, contains: "16 bytes"},
		{line: "POST /v1/jobs", headers: "Transfer-Encoding: chunked", body: "11\r\n" + strings.Repeat("x", 17) + "\r\n0\r\n\r\n",
			status: 400, contains: "context_length_exceeded"},
		{line: "GET /health", headers: "Cookie: " + strings.Repeat("x", 5000), status: 431},
	})
}

func wantClosed(t *testing.T, conn net.Conn) {
	t.Helper()
	var timeout net.Error
	if _, err := io.ReadAll(conn); errors.As(err, &timeout) && timeout.Timeout() {
		t.Error("the connection stayed open")
	}
}

func TestSlowSendersAreDropped(t *testing.T) {
	address := serve(t, testConfig(), func(l *limits) { l.header, l.body = 50*time.Millisecond, 100*time.Millisecond })
	wantClosed(t, dial(t, address, "GET /health HTTP/1.1\nHo"))
	wantClosed(t, dial(t, address, "POST /v1/jobs HTTP/1.1\nHost: localhost\nContent-Length: 10\n\nabc"))
}

func TestConnectionsBeyondTheLimitAreClosed(t *testing.T) {
	address := serve(t, testConfig(), func(l *limits) { l.connections, l.header, l.crowdedHeader = 1, time.Hour, time.Hour })
	first := dial(t, address, "")
	wantClosed(t, dial(t, address, ""))
	_, _ = io.WriteString(first, "GET /health HTTP/1.1\nHost: localhost\nConnection: close\n\n")
	if answer, _ := io.ReadAll(first); !strings.Contains(string(answer), "200 OK") {
		t.Errorf("the first connection got %q", answer)
	}
}

const streamedJob = "POST /v1/jobs HTTP/1.1\nHost: localhost\nContent-Length: 28\n\n" + `{"prompt":"a","stream":true}`

func TestAClientThatStopsReadingEndsItsJob(t *testing.T) {
	config, ended := testConfig(), make(chan error, 1)
	config.run = func(_ context.Context, _ client.Job, emit emitter) client.Result {
		var err error
		for err == nil {
			err = emit(client.Delta{Data: make([]byte, 64<<10)})
		}
		ended <- err
		return protocol.Failure("a", err)
	}
	dial(t, serve(t, config, func(l *limits) { l.write = 50 * time.Millisecond }), streamedJob)
	if err := <-ended; !strings.Contains(err.Error(), "timeout") {
		t.Errorf("the job ended with %v", err)
	}
}

func TestHangingUpCancelsTheJob(t *testing.T) {
	config, started, ended := testConfig(), make(chan struct{}), make(chan struct{})
	config.run = func(ctx context.Context, _ client.Job, _ emitter) client.Result {
		close(started)
		<-ctx.Done()
		close(ended)
		return protocol.Failure("a", ctx.Err())
	}
	conn := dial(t, serve(t, config), streamedJob)
	<-started
	conn.Close()
	select {
	case <-ended:
	case <-time.After(time.Minute):
		t.Error("the job went on")
	}
}

func TestMadeUpPathsAddNoSeries(t *testing.T) {
	address := serve(t, testConfig())
	scrape := exchange{line: "GET /metrics", status: 200}
	scrape.check(t, address)
	exchange{line: "GET /made-up", status: 404}.check(t, address)
	before := strings.Count(scrape.check(t, address), "\n")
	for i := range 1000 {
		exchange{line: fmt.Sprint([]string{"GET", "CONNECT", "MADEUP"}[i%3], " /made-up/", i), status: 404}.check(t, address)
	}
	if after := strings.Count(scrape.check(t, address), "\n"); after != before {
		t.Errorf("%d lines became %d", before, after)
	}
}
