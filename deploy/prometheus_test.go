//go:build integration

package deploy

import (
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/goccy/go-yaml"
	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/collector"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
)

const (
	token         = "s3cret"
	exemplarLabel = "trace_id"
)

func freeAddress(t *testing.T) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	return listener.Addr().String()
}

// background runs a server until the test ends, and shows its log if the test failed.
func background(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := exec.Command(program, args...)
	var log strings.Builder
	cmd.Stdout, cmd.Stderr = &log, &log
	if err := cmd.Start(); err != nil {
		t.Fatalf("%v (.ci/needs-deploy.sh installs Prometheus)", err)
	}
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Logf("%s\n%s", cmd, &log)
		}
	})
}

// fetch returns the body, or the error's text while the server is not up.
func fetch(method, address, body string) string {
	request, _ := http.NewRequest(method, "http://"+address, strings.NewReader(body))
	request.Header.Set("Authorization", "Bearer "+token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return string(answer)
}

// await polls until missing has nothing to say.
func await(t *testing.T, missing func() string) {
	t.Helper()
	for tick, end := time.Tick(100*time.Millisecond), time.Now().Add(90*time.Second); ; <-tick {
		if what := missing(); what == "" {
			return
		} else if time.Now().After(end) {
			t.Fatal(what)
		}
	}
}

// commandOf returns the arguments of a service in the Compose file.
func commandOf(t *testing.T, service string) []string {
	var stack struct {
		Services map[string]struct{ Command []string }
	}
	if err := yaml.Unmarshal([]byte(read(t, "compose.yaml")), &stack); err != nil {
		t.Fatal(err)
	}
	return stack.Services[service].Command
}

// startStack runs the Compose file's two Sluice commands as processes, on tiny models. Two workers share the layers
// of the model "split", and a third has the model "seer", which takes pictures.
func startStack(t *testing.T) (sluice, httpAddress, natsURL string) {
	sluice, httpAddress = filepath.Join(t.TempDir(), "sluice"), freeAddress(t)
	natsAddress := freeAddress(t)
	output(t, exec.Command("go", "build", "-o", sluice, "../cmd/sluice"))
	t.Setenv("SLUICE_TOKEN", token)
	t.Setenv("SLUICE_NATS_TOKEN", "nats-"+token)
	t.Setenv("SLUICE_DATA_DIR", t.TempDir())
	t.Setenv("SLUICE_CACHE_DIR", t.TempDir())
	// Of a flag that is given twice, the later holds.
	background(t, sluice, append(commandOf(t, "orchestrator"), "--listen", httpAddress,
		"--nats-listen", natsAddress, "--expect-model", "asleep")...)
	model, _, _ := testmodel.Family(t, "qwen4exp") // whose n-gram table has a panel
	for _, layers := range []string{"1/2", "2/2"} {
		background(t, sluice, append(commandOf(t, "worker"), "--nats", "nats://"+natsAddress,
			"--model", "split="+model, "--layers", layers, "--replica", "part-"+layers[:1], "--expert-cache", "40%", "--threads", "1")...)
	}
	background(t, sluice, "worker", "--stage", "encode,prefill,decode,postprocess", "--nats", "nats://"+natsAddress,
		"--model", "seer="+testmodel.Seeing(t, "gemma4_moe"), "--threads", "1")
	await(t, func() string {
		if models := fetch("GET", httpAddress+"/v1/models", ""); !strings.Contains(models, `"split"`) || !strings.Contains(models, `"seer"`) {
			return models
		}
		return ""
	})
	return sluice, httpAddress, "nats://" + natsAddress
}

// announceGPU stands in for a worker on a GPU, which a test machine lacks, and for one that shares its process. It takes no jobs, and its counters rise.
func announceGPU(t *testing.T, conn *nats.Conn) (again func()) {
	cache := &metrics.ExpertCache{VRAM: &metrics.VRAMCache{Backend: "hybrid", UsedBytes: 1, CapacityBytes: 2}}
	return func() {
		cache.Add(metrics.Experts{
			GPU: &metrics.GPUExperts{VRAMHits: 1, VRAMMisses: 2, MissesCopied: 1, MissesOnCPU: 1, BytesCopied: 1, CopyMS: 1},
		})
		message, _ := json.Marshal(protocol.Announcement{
			Member: protocol.Member{
				Version: protocol.Version, Replica: "gpu", Draining: true,
				Engine: &metrics.Engine{VRAMBytes: 3, ExpertCache: cache, Share: &metrics.Share{Bytes: 4, Loaded: true, Loads: 1}},
			},
			Inbox: "gpu", Stages: []protocol.StageState{{Stage: "decode", Weights: protocol.Weights{Model: "other"}}},
		})
		if err := conn.Publish(wire.Prefix("").Workers(), message); err != nil {
			t.Fatal(err)
		}
	}
}

// startPrometheus runs our own configuration and flags, with the target's address and a shorter interval.
func startPrometheus(t *testing.T, target string, flags ...string) (address string) {
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, "sluice_token"), []byte(token), 0o600); err != nil {
		t.Fatal(err)
	}
	copyWith(t, "prometheus/alerts.yml", dir)
	config := copyWith(t, "prometheus/prometheus.yml", dir, "orchestrator:8000", target, "/run/secrets", dir,
		"scrape_interval: 5s", "scrape_interval: 1s")
	output(t, exec.Command("promtool", "check", "config", config))
	address = freeAddress(t)
	paths := strings.NewReplacer("=/etc/prometheus", "="+dir, "=/prometheus", "="+filepath.Join(dir, "data"))
	for _, flag := range commandOf(t, "prometheus") {
		flags = append(flags, paths.Replace(flag))
	}
	background(t, "prometheus", append(flags, "--web.listen-address", address)...)
	return address
}

// hasData reports whether a query gives at least one number.
func hasData(prometheus, query string) bool {
	var answer struct {
		Data struct{ Result []struct{ Value [2]any } }
	}
	_ = json.Unmarshal([]byte(fetch("GET", prometheus+"/api/v1/query?query="+url.QueryEscape(query), "")),
		&answer) // no answer is no data
	for _, series := range answer.Data.Result {
		if value := fmt.Sprint(series.Value[1]); value != "NaN" && value != "+Inf" && value != "<nil>" {
			return true
		}
	}
	return false
}

// exemplarsOf returns the traces that Grafana would draw beside a query.
func exemplarsOf(prometheus, query string) (traceIDs []string) {
	var answer struct {
		Data []struct {
			Exemplars []struct{ Labels map[string]string }
		}
	}
	text := fetch("GET", prometheus+"/api/v1/query_exemplars?query="+url.QueryEscape(query), "")
	_ = json.Unmarshal([]byte(text), &answer) // no answer is no exemplar
	for _, series := range answer.Data {
		for _, exemplar := range series.Exemplars {
			traceIDs = append(traceIDs, exemplar.Labels[exemplarLabel])
		}
	}
	return traceIDs
}

// awaitExemplars demands that a query has exemplars, and that each leads to a trace in the collector.
func awaitExemplars(t *testing.T, prometheus, query string, traces *collector.Collector) {
	await(t, func() string {
		linked, spans := exemplarsOf(prometheus, query), traces.Spans()
		for _, id := range linked {
			if !slices.ContainsFunc(spans, func(s collector.Span) bool { return s.TraceID == id }) {
				return fmt.Sprintf("%s points to the trace %q, which the collector lacks", query, id)
			}
		}
		if len(linked) == 0 {
			return query + " has no exemplar"
		}
		return ""
	})
}

// alertQueries returns every rule's expression with each comparison made to pass, so that it has data without an incident.
func alertQueries(t *testing.T) (queries []string) {
	var file struct {
		Groups []struct{ Rules []struct{ Expr string } }
	}
	if err := yaml.Unmarshal([]byte(read(t, "prometheus/alerts.yml")), &file); err != nil {
		t.Fatal(err)
	}
	for _, rule := range file.Groups[0].Rules {
		query := regexp.MustCompile(`\s(==|>|<)\s`).ReplaceAllString(rule.Expr, " $1 bool ")
		queries = append(queries, strings.ReplaceAll(query, "unless", "and"))
	}
	return queries
}

// dashboardQueries returns every panel's queries, with the variables as Grafana would fill them in, and those that show exemplars.
func dashboardQueries(t *testing.T, instance string) (queries, withExemplars []string) {
	var board struct {
		Panels []struct {
			Targets []struct {
				Expr     string
				Exemplar bool
			}
		}
	}
	text := read(t, "grafana/dashboards/sluice.json")
	if err := json.Unmarshal([]byte(text), &board); err != nil {
		t.Fatal(err)
	}
	for _, panel := range board.Panels {
		for _, target := range panel.Targets {
			queries = append(queries, strings.NewReplacer("$instance", instance, "$__rate_interval", "1m").Replace(target.Expr))
			if target.Exemplar {
				withExemplars = append(withExemplars, queries[len(queries)-1])
			}
		}
	}
	if len(withExemplars) == 0 || len(queries) != strings.Count(text, `"expr"`) {
		t.Fatalf("found only %d queries", len(queries))
	}
	variable := regexp.MustCompile(`label_values\((\w+), instance\)`).FindStringSubmatch(text)
	return append(queries, fmt.Sprintf("%s{instance=%q}", variable[1], instance)), withExemplars
}

// tokensOfRound are generated by the jobsOfRound jobs of one call of sendRound.
const jobsOfRound, tokensOfRound = 3, 80

// sendRound sends a job to each model, one through the queue, and one that is refused.
func sendRound(t *testing.T, server string, pipeline *client.Client, round int) {
	plain := client.Job{Model: "split", Prompt: client.Prompt{Text: "Why?"}, MaxTokens: new(8), IgnoreEOS: true}
	queued := plain
	queued.ID, queued.Batch = fmt.Sprint(round), "nightly"
	// A tiny model soon repeats itself, which speculation guesses.
	picture := client.Job{Model: "seer", MaxTokens: new(64), IgnoreEOS: true, Temperature: new(0.0), Messages: []client.Message{
		{Role: "user", Content: "What is it?", Images: []client.Image{{Data: testmodel.PNG(t, 60, 40, round)}}},
	}}
	for _, job := range []client.Job{plain, picture} {
		body, _ := json.Marshal(job)
		if result := fetch("POST", server+"/v1/jobs", string(body)); !strings.Contains(result, `"finish_reason"`) {
			t.Fatal(result)
		}
	}
	if _, err := pipeline.Queue(t.Context(), queued); err != nil {
		t.Fatal(err)
	}
	fetch("POST", server+"/v1/jobs", `{"max_tokens": "many"}`)
}

func TestPrometheusScrapesARun(t *testing.T) {
	traces := collector.Start(t)
	t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", traces.URL)
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "100")
	sluice, server, natsURL := startStack(t)
	classic := startPrometheus(t, server)
	native := startPrometheus(t, server, "--enable-feature=native-histograms")

	conn, err := nats.Connect(natsURL, nats.Token("nats-"+token))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()

	dashboard, withExemplars := dashboardQueries(t, server)
	t.Logf("%d dashboard queries, %d of them with exemplars", len(dashboard), len(withExemplars))
	hops := []string{`sluice_transfer_in_flight_seconds_count{from_replica="part-2", to_replica="part-1", from_layers!=""} > 0`}
	pending, rounds := slices.Concat(dashboard, alertQueries(t), hops), 0
	announce := announceGPU(t, conn)
	await(t, func() string {
		announce()
		sendRound(t, server, client.New(conn, ""), rounds)
		rounds++
		if !hasData(classic, "rate(sluice_generation_tokens_total[1m]) > 0") {
			return "Prometheus has not seen the jobs"
		}
		if !hasData(native, "histogram_quantile(0.5, sluice_e2e_request_latency_seconds) > 0") {
			return "there is no native histogram"
		}
		pending = slices.DeleteFunc(pending, func(query string) bool { return hasData(classic, query) })
		return strings.Join(pending, " has no data\n")
	})

	for _, query := range withExemplars {
		awaitExemplars(t, classic, query, traces)
	}
	awaitExemplars(t, native, "sluice_e2e_request_latency_seconds", traces)

	jobs := jobsOfRound * rounds
	await(t, func() string {
		query := fmt.Sprintf("sluice_generation_tokens_total == %d and sluice_e2e_request_latency_seconds_count == %d",
			tokensOfRound*rounds, jobs)
		if !hasData(classic, query) {
			return "never true: " + query
		}
		return ""
	})
	tables := output(t, exec.Command(sluice, "stats", "--nats", natsURL))
	for _, row := range []string{fmt.Sprintf(`e2e_requests +│ +%d `, jobs), fmt.Sprintf(`failed.invalid_job +│ +%d `, rounds),
		`decode 0-\d │.* ready`, `follows part-1`, `slowest\s+part`} {
		if !regexp.MustCompile(row).MatchString(tables) {
			t.Errorf("sluice stats has no %q:\n%s", row, tables)
		}
	}

	lint := exec.Command("promtool", "check", "metrics")
	lint.Stdin = strings.NewReader(fetch("GET", server+"/metrics", ""))
	if problems := output(t, lint); problems != "" {
		t.Error(problems)
	}
}
