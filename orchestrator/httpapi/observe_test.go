package httpapi

import (
	"encoding/json"
	"log/slog"
	"maps"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/requestlog"
)

// logLines is a log in JSON.
type logLines struct {
	mu    sync.Mutex
	lines []string
}

func (l *logLines) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, string(line))
	return len(line), nil
}

func (l *logLines) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *logLines) requestLog() *requestlog.Log {
	return requestlog.New(slog.New(slog.NewJSONHandler(l, nil)), requestlog.All)
}

func TestEachKindOfRefusalIsCountedAndLoggedOnce(t *testing.T) {
	var log logLines
	r := newQueueRig(t)
	f := r.front(Config{Token: "token", RequestLog: log.requestLog()}, func(s *Server) { s.limits.bodyBytes, s.limits.fileBytes = 1000, 1000 })
	const key, chat, unread = "x-api-key: token\n", "POST /v1/chat/completions", "Content-Length: 100000\n"
	const hi = `"messages": [{"role": "user", "content": "SECRET"}]`
	cases := []struct {
		line, headers, body, route, code string
		status                           int
	}{
		{chat, key, "SECRET", chat, "invalid_job", 400},
		{chat, key, `{"temperature": -1, ` + hi + `}`, chat, "invalid_job", 400},
		{chat, key, `{"temperature": -1, "stream": true, ` + hi + `}`, chat, "invalid_job", 400},
		{chat, key, `{"mirostat": 2, ` + hi + `}`, chat, "invalid_job", 400},
		{chat, key + unread, "", chat, "context_exceeded", 400},
		{chat, key + "Transfer-Encoding: chunked", "7d0\r\n" + strings.Repeat("x", 2000) + "\r\n", chat, "context_exceeded", 400},
		{chat, "x-api-key: SECRET", "", chat, "invalid_token", 401},
		{chat, key + "Origin: https://SECRET.example.com", "", chat, "origin_not_allowed", 403},
		{"POST /v1/completions", key, "[", "POST /v1/completions", "invalid_job", 400},
		{"POST /v1/responses", key, "[", "POST /v1/responses", "invalid_job", 400},
		{"POST /v1/messages?beta=SECRET", key, "[", "POST /v1/messages", "invalid_job", 400},
		{"POST /v1/embeddings", key, "[", "POST /v1/embeddings", "invalid_job", 400},
		{"POST /v1/rerank", key, "[", "POST /v1/rerank", "invalid_job", 400},
		{"POST /tokenize", key, "[", "POST /tokenize", "invalid_job", 400},
		{"POST /v1/jobs", key, `{"SECRET": 1}`, "POST /v1/jobs", "invalid_job", 200},
		{"POST /v1/jobs", key, `{"prompt": "a", "final_stage": "SECRET"}`, "POST /v1/jobs", "invalid_job", 200},
		{"POST /v1/files", key, "SECRET", "POST /v1/files", "invalid_job", 400},
		{"POST /v1/files", key + unread + "Content-Type: multipart/form-data", "", "POST /v1/files", "file_too_large", 413},
		{"GET /v1/files/SECRET", key, "", "GET /v1/files/{id}", "not_found", 404},
		{"POST /v1/batches", key, "{}", "POST /v1/batches", "invalid_job", 400},
		{"GET /metrics", "", "", "GET /metrics", "invalid_token", 401},
		{"GET /SECRET", key, "", "other", "not_found", 404},
		{"GET /v1/completions", key, "", "other", "method_not_allowed", 405},
		{"GET /a b", "", "", "connection", "invalid_http", 400},
		{"GET /", "Long: " + strings.Repeat("x", 40<<10), "", "connection", "invalid_http", 431},
	}
	want := map[metrics.Refusal]int64{}
	for i, c := range cases {
		exchange{line: c.line, headers: c.headers, body: c.body, status: c.status}.check(t, f.address)
		refusal := metrics.Refusal{Route: c.route, Code: c.code, Status: c.status}
		want[refusal]++
		r.eventually("a refusal is logged", func() bool { return len(log.all()) > i })
		var logged metrics.Refusal
		if line := log.all()[i]; json.Unmarshal([]byte(line), &logged) != nil || logged != refusal || strings.Contains(line, "SECRET") {
			t.Errorf("%s %.40s is logged as %s", c.line, c.body, line)
		}
	}

	// These are no refusals, and only the last three are logged.
	checkAll(t, f.address, []exchange{
		{line: "GET /", status: 200},
		{line: "GET //v1/files", status: 307},
		{line: "GET /v1/stats", headers: key, status: 200},
		{line: "GET /v1/requests", headers: key, status: 200},
		{line: "GET /v1/requests/none", headers: key, status: 404},
		{line: "GET /metrics", headers: key, status: 200, contains: `request_refusals_total{code="invalid_job",route="` + chat + `"} 4`},
		{line: "GET /metrics", headers: key, status: 200, contains: `http_requests_total{code="400",route="` + chat + `"} 6`},
		{line: "GET /v1/files", headers: key, status: 200},
		{line: "POST /v1/completions", headers: key, body: `{"prompt": "SECRET"}`, status: 200},
		{line: "POST /v1/completions", headers: key, body: `{"prompt": "fail"}`, status: 400},
	})
	if rest := log.all()[len(cases):]; len(rest) != 3 || strings.Contains(strings.Join(rest, ""), "SECRET") {
		t.Errorf("the other requests are logged as %q", rest)
	}
	if got := refusalsOf(f.Metrics().Summary()); !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}

func refusalsOf(s metrics.Summary) map[metrics.Refusal]int64 {
	counts := map[metrics.Refusal]int64{}
	for _, r := range s.Refused {
		counts[metrics.Refusal{Route: r.Route, Code: r.Code, Status: r.Status}] += r.Count
	}
	return counts
}

func TestRefusedHostsAndConnectionsAreCounted(t *testing.T) {
	config := testConfig()
	exchange{line: "GET /health", headers: "Host: other.example.com", status: 403}.check(t, serve(t, config))
	full := serve(t, config, func(l *limits) { l.connections = 0 })
	exchange{line: "GET /health", status: 429, contains: "X-Request-Id: req_"}.check(t, full)
	want := map[metrics.Refusal]int64{
		{Route: "GET /health", Code: "host_not_allowed", Status: 403}: 1, {Route: "connection", Code: "overloaded", Status: 429}: 1,
	}
	if got := refusalsOf(config.summary()); !maps.Equal(got, want) {
		t.Errorf("counted %v, want %v", got, want)
	}
}

func TestEveryAnswerHasARequestID(t *testing.T) {
	config := testConfig()
	config.AllowedOrigins = []string{"https://chat.example.com"}
	address, longest := serve(t, config), strings.Repeat("a", 128)
	const origin = "Origin: https://chat.example.com\n"
	checkAll(t, address, []exchange{
		{line: "GET /health", headers: "x-request-id: Root=1-a_b.c:d/e+f@g", status: 200, contains: "X-Request-Id: Root=1-a_b.c:d/e+f@g\r"},
		{line: "GET /none", headers: "X-Request-Id: " + longest, status: 404, contains: "X-Request-Id: " + longest},
		{line: "POST /v1/jobs", headers: "X-Request-Id: a", body: `{"prompt": "a", "stream": true}`, status: 200, contains: "X-Request-Id: a\r"},
		{line: "POST /v1/messages", headers: "X-Request-Id: a", status: 400, contains: "\nRequest-Id: a\r"},
		{line: "GET /health", headers: origin, status: 200, contains: "Expose-Headers: X-Request-Id, Request-Id, Server-Timing"},
		{
			line: "OPTIONS /v1/completions", headers: origin + "Access-Control-Request-Headers: traceparent,tracestate,x-request-id",
			status: 204, contains: "Allow-Headers: traceparent,tracestate,x-request-id",
		},
	})
	seen := map[string]bool{}
	for _, given := range []string{"", longest + "a", "two words", "<b>", "é", `a"b`} {
		answer := exchange{line: "GET /health", headers: "X-Request-Id: " + given, status: 200}.check(t, address)
		id := regexp.MustCompile(`X-Request-Id: req_\w+\r`).FindString(answer)
		if id == "" || seen[id] {
			t.Errorf("%q is answered with %s", given, answer)
		}
		seen[id] = true
	}
}
