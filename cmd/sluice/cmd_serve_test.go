package main

import (
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func get(t testing.TB, url, token string) (status int, body string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	check(t, err)
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	check(t, err)
	defer response.Body.Close()
	data, err := io.ReadAll(response.Body)
	check(t, err)
	return response.StatusCode, string(data)
}

// eventually polls, for a state of another process that nothing announces.
func eventually(t testing.TB, what string, reached func() bool) {
	t.Helper()
	ticker := time.NewTicker(20 * time.Millisecond)
	defer ticker.Stop()
	for deadline := time.Now().Add(patience); !reached(); <-ticker.C {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (p *process) awaitServing() {
	p.t.Helper()
	eventually(p.t, "/health says serving", func() bool {
		_, body := get(p.t, p.url("http")+"/health", "")
		return strings.Contains(body, `"serving"`)
	})
}

func connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	conn, err := nats.Connect(url, append(options, nats.MaxReconnects(-1), nats.Timeout(patience))...)
	check(t, err)
	t.Cleanup(conn.Close)
	return conn
}

func request(t testing.TB, conn *nats.Conn, body string) (result client.Result) {
	t.Helper()
	reply, err := conn.Request("sluice.jobs", []byte(body), patience)
	check(t, err)
	check(t, json.Unmarshal(reply.Data, &result))
	return result
}

func TestServe(t *testing.T) {
	t.Parallel()
	const secret, httpSecret = "s3cret-word", "s3cret-word-for-http"
	server := background(t, command(t, "serve", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--context", "256", "--token",
		httpSecret, "--nats-token", secret))
	server.awaitServing()
	conn := connect(t, server.url("nats"), nats.Token(secret))

	want := request(t, conn, goodJob)
	for _, bad := range badJobs() {
		if int64(len(bad.body)) > conn.MaxPayload() {
			continue // it would have to go in pieces, which the orchestrator's tests cover
		}
		if got := request(t, conn, bad.body).Error; got == nil || got.Code != bad.code || !strings.Contains(got.Message, bad.cause) {
			t.Errorf("%.50s: got %v", bad.body, got)
		}
		if got := request(t, conn, goodJob); len(got.Tokens) != 3 || !slices.Equal(got.Tokens, want.Tokens) {
			t.Errorf("the job after %.50s gave %+v", bad.body, got)
		}
	}

	submit := []string{"submit", "--nats", server.url("nats"), "--nats-token", secret, "-n", "3", "--seed", "1", "--ignore-eos"}
	if got := sluice(t, append(submit, "Hi é")...); got.status != 0 || got.stdout != want.Text+"\n" {
		t.Errorf("submit gave %+v, want %q", got, want.Text)
	}
	results := finish(t, command(t, append(submit, "--jobs", "-")...), "Other\nHi é\n").results(t, 0)
	if len(results) != 2 || !slices.Equal(results[1].Tokens, want.Tokens) {
		t.Errorf("submit --jobs gave %+v", results)
	}
	if got := sluice(t, "submit", "--nats", server.url("nats"), "Hi"); got.status != 1 || !strings.Contains(got.stderr, "token") {
		t.Errorf("submit without the token gave %+v", got)
	}

	if status, _ := get(t, server.url("http")+"/metrics", "wrong"); status != http.StatusUnauthorized {
		t.Errorf("/metrics with a wrong token has status %d", status)
	}
	_, series := get(t, server.url("http")+"/metrics", httpSecret)
	for _, name := range []string{"e2e_request_latency_seconds", "time_to_first_token_seconds", "stage_gen_time_seconds",
		"transfer_size_bytes"} {
		if !strings.Contains(series, "sluice_"+name+"_bucket") {
			t.Errorf("/metrics lacks the histogram %s", name)
		}
	}
	if log := server.wholeLog(); strings.Contains(log, secret) || strings.Contains(log, "Hi é") {
		t.Error("the log holds a secret or a prompt")
	}
	if got := sluice(t, "orchestrator", "--token", secret, "--nats-token", secret); got.status != 2 ||
		!strings.Contains(got.stderr, "the same as --token") {
		t.Errorf("one secret for HTTP and NATS gave %+v", got)
	}
}

func TestHealthAnswersWhileTheModelLoads(t *testing.T) {
	t.Parallel()
	asked := make(chan struct{}, 1)
	hub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		select {
		case asked <- struct{}{}:
		default:
		}
		<-r.Context().Done()
	}))
	t.Cleanup(hub.Close)
	cmd := command(t, "serve", "--model", "org/slow")
	cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=", "HF_ENDPOINT="+hub.URL)
	server := background(t, cmd)
	select {
	case <-asked:
	case <-server.exited:
	}
	if _, body := get(t, server.url("http")+"/health", ""); !strings.Contains(body, `"loading"`) ||
		strings.Contains(body, "serving") {
		t.Errorf("/health says %s", body)
	}
}
