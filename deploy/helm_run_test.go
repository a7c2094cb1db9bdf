//go:build integration

package deploy

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"math"
	"net/http"
	"net/url"
	"os"
	"os/exec"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint/hub/hubtest"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestChartOnAControlPlane(t *testing.T) {
	programs := t.TempDir()
	build := exec.CommandContext(t.Context(), "go", "build", "-o", programs, "../cmd/sluice", "github.com/nats-io/nats-server/v2")
	build.Stderr = os.Stderr
	if err := build.Start(); err != nil {
		t.Fatal(err)
	}
	c := startCluster(t)
	checkEveryObject(c.namespace("everything"))
	c.check(build.Wait())

	f := installFleet(newKubelet(c.namespace("fleet"), programs))
	f.installNeighbours()
	f.scaleTo(0, 0, 0)
	f.serveFromZero()
	f.scaleTo(0, 0, 0)
	f.upgradeUnderAJob()
}

func checkEveryObject(n namespace) {
	const bare = `{metadata: {name: bare}, spec: {containers: [{name: bare, image: bare}]}}`
	if problem := n.try("POST", n.path(pods, ""), bare, nil); !strings.Contains(problem, "violates PodSecurity") {
		n.Errorf("a pod without a security context got %q", problem)
	}
	n.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", `{metadata: {name: nvidia}, handler: nvidia}`, nil)
	values := "--values=helm/testdata/everything.yaml"
	output(n.T, n.helm("all", values))
	await(n.T, func() string {
		// 5 of NATS, 2 orchestrators, 3 stages, 3 fixed parts, 1 and 4 automatic ones, and the embedder
		if admitted := len(list[pod](n, pods)); admitted != 19 {
			return fmt.Sprint(admitted, " pods were admitted")
		}
		return ""
	})
	outside := "nats.external.url=tls://nats.example,nats.external.login=certificate,nats.external.existingSecret=login"
	output(n.T, n.helm("all", values, "--set", "image.tag=new,"+outside))
	refusal(n.T, n.helm("all", values, "--set", "orchestrator.affinity.nodeAffinty.x=1"), "nodeAffinty")
}

// fleet is a release whose three models have the same weights, and scale from zero. That of chat comes from a hub.
type fleet struct {
	*kubelet
	values     []string
	hub        *hubtest.Server
	openHub    context.CancelFunc // until then, a download of weights hangs
	prometheus string
	answer     []int32 // of every job
}

func installFleet(k *kubelet) *fleet {
	f := &fleet{kubelet: k}
	var closed context.Context
	closed, f.openHub = context.WithCancel(k.Context())
	weights := testmodel.Dir(k.T, "moe")
	f.hub = hubtest.Start(k.T, os.DirFS(weights), func(_ http.ResponseWriter, r *http.Request) bool {
		if strings.HasSuffix(r.URL.Path, ".safetensors") {
			<-closed.Done()
		}
		return false
	})
	cert := read(k.T, k.certFile)
	k.addSecret("tls", map[string]string{"tls.crt": cert, "ca.crt": cert, "tls.key": read(k.T, k.keyFile)})
	f.values = []string{"--values", k.write("values.yaml", fmt.Appendf(nil, `
image: {repository: sluice, tag: test}
models:
  chat: {source: %q}
worker:
  cpu: 1
  limitCPU: false
  settings: {memory: 256MiB}
  env: [{name: HF_ENDPOINT, value: %q}]
`, weights, f.hub.URL)), "--values", k.write("fleet.yaml", fmt.Appendf(nil, `
models:
  chat: {source: %q}
  fixed: {source: %[2]q, pools: {main: {parts: 2, volume: {type: emptyDir}}}}
  auto:
    source: %[2]q
    settings: {rejoin-timeout: 1s}
    pools: {main: {parts: 2, layers: auto, volume: {type: shared}, autoscaling: {maxReplicas: 1}}}
worker: {autoscaling: {enabled: true}}
nats: {tlsSecret: tls}
monitoring: {podMonitor: true, alerts: true, scrapeSeconds: 1}
keda: {prometheusURL: "http://prometheus"}
`, hubtest.Repo, weights))}
	output(k.T, k.helm("sluice", f.values...))
	k.until(func() string {
		return strings.Repeat("an orchestrator is missing", 2-len(k.find("sluice-orchestrator")))
	})
	f.startPrometheus()
	return f
}

// installNeighbours runs a job in a release with a single NATS node, and in one to which the fleet's NATS is an outside one.
func (f *fleet) installNeighbours() {
	f.addSecret("own", map[string]string{"token": "1e3", "operator-token": "operator-of-the-guest"})
	f.addSecret("login", map[string]string{"user": "pipeline", "password": string(f.secret("sluice")["nats-pipeline-password"])})
	for release, settings := range map[string]string{
		"single": "nats.replicas=1",
		"guest": "secrets.existingSecret=own,nats.external.url=tls://sluice-nats.fleet.svc:4222,nats.external.prefix=guest," +
			"nats.external.login=password,nats.external.existingSecret=login,nats.external.caSecret=tls",
	} {
		output(f.T, f.helm(release, f.values[0], f.values[1], "--set", "orchestrator.replicas=1,"+settings))
		f.sync()
	}
	f.awaitReady("single-", 3)
	f.awaitReady("guest-", 2)
	f.collect(f.ask(f.service("single-sluice", "8000"), "single-sluice", "chat"), f.ask(f.service("guest-sluice", "8000"), "own", "chat"))
}

// startPrometheus does the Prometheus Operator's part: it turns the PodMonitor and the PrometheusRule into a config.
func (f *fleet) startPrometheus() {
	monitor := list[struct {
		Spec struct {
			Selector            struct{ MatchLabels map[string]string }
			PodMetricsEndpoints []struct {
				Port, Interval string
				Authorization  struct{ Credentials struct{ Name, Key string } }
				Relabelings    []struct{ TargetLabel, Replacement string }
			}
		}
	}](f.namespace, podMonitors)[0].Spec
	endpoint, targets := monitor.PodMetricsEndpoints[0], []string(nil)
	for _, p := range f.processes {
		if p.matches(monitor.Selector.MatchLabels) {
			targets = append(targets, strconv.Quote(p.ports[endpoint.Port]))
		}
	}
	rules := f.write("rules.json", list[struct{ Spec json.RawMessage }](f.namespace, prometheusRules)[0].Spec)
	key, label := endpoint.Authorization.Credentials, endpoint.Relabelings[0]
	config := f.write("prometheus.yml", fmt.Appendf(nil, `
rule_files: [%q]
scrape_configs:
  - job_name: pods
    scrape_interval: %s
    authorization: {credentials: %q}
    static_configs: [{targets: [%s]}]
    relabel_configs: [{target_label: %q, replacement: %q}]
`, rules, endpoint.Interval, f.secret(key.Name)[key.Key], strings.Join(targets, ", "), label.TargetLabel, label.Replacement))
	output(f.T, exec.Command("promtool", "check", "config", config))
	text := read(f.T, rules)
	if all := strings.Count(text, "sluice_") + strings.Count(text, "up{"); strings.Count(text, `{job=\"`+label.Replacement+`\"`) != all {
		f.Errorf("not all %d series of the rules are the release's: %s", all, text)
	}
	f.prometheus = freeAddress(f.T)
	background(f.T, "prometheus", "--config.file", config, "--storage.tsdb.path", f.TempDir(), "--web.listen-address", f.prometheus)
}

type scaledObject struct {
	Spec struct {
		ScaleTargetRef                   struct{ Kind, Name string }
		IdleReplicaCount                 *int
		MinReplicaCount, MaxReplicaCount int
		Triggers                         []struct {
			Metadata struct{ Query, Threshold string }
		}
	}
}

// scaleTo waits until the pools' own queries give these backlogs, and then does what KEDA would.
func (f *fleet) scaleTo(chat, fixed, auto float64) {
	f.Helper()
	want := map[string]float64{"sluice-chat-main": chat, "sluice-fixed-main-1": fixed, "sluice-fixed-main-2": fixed, "sluice-auto-main": auto}
	objects := list[scaledObject](f.namespace, scaledObjects)
	f.until(func() string {
		got := map[string]float64{}
		for _, o := range objects {
			var answer struct {
				Data struct {
					Result []struct{ Value [2]json.Number }
				}
			}
			text := fetch("GET", f.prometheus+"/api/v1/query?query="+url.QueryEscape(o.Spec.Triggers[0].Metadata.Query), "")
			if json.Unmarshal([]byte(text), &answer) != nil || len(answer.Data.Result) != 1 {
				return "the query gives " + text
			}
			got[o.Spec.ScaleTargetRef.Name], _ = answer.Data.Result[0].Value[1].Float64()
		}
		if !maps.Equal(got, want) {
			return fmt.Sprint("the backlogs are ", got)
		}
		return ""
	})
	for _, o := range objects {
		threshold, err := strconv.ParseFloat(o.Spec.Triggers[0].Metadata.Threshold, 64)
		f.check(err)
		target, replicas := o.Spec.ScaleTargetRef, *o.Spec.IdleReplicaCount
		if backlog := want[target.Name]; backlog > 0 {
			replicas = min(max(int(math.Ceil(backlog/threshold)), o.Spec.MinReplicaCount), o.Spec.MaxReplicaCount)
		}
		f.scale(target.Kind, target.Name, replicas)
	}
	for name, backlog := range want {
		if backlog == 0 {
			f.awaitReady(name, 0)
		}
	}
}

func (f *fleet) scale(kind, name string, replicas int) {
	f.call("PATCH", f.path("/apis/apps/v1/namespaces/%s/"+strings.ToLower(kind)+"s", name)+"/scale",
		fmt.Sprintf(`{"spec": {"replicas": %d}}`, replicas), nil)
}

func fleetJob(model string) client.Job {
	return client.Job{Model: model, Prompt: client.Prompt{Text: "Why?"}, MaxTokens: new(8), IgnoreEOS: true, Temperature: new(0.0)}
}

// send returns the answer, or the error's text.
func (f *fleet) send(method, address, token, body string) string {
	request, _ := http.NewRequestWithContext(f.Context(), method, "http://"+address, strings.NewReader(body)) // the tests' own are valid
	request.Header.Set("X-Api-Key", token)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body) // what has come is shown
	return string(answer)
}

// ask sends a direct job, with the token in a secret.
func (f *fleet) ask(address, secret, model string) <-chan client.Result {
	done, token := make(chan client.Result, 1), string(f.secret(secret)["token"])
	go func() {
		body, _ := json.Marshal(fleetJob(model)) // it has no value that fails
		var result client.Result
		if text := f.send("POST", address+"/v1/jobs", token, string(body)); json.Unmarshal([]byte(text), &result) != nil {
			result.Text = text
		}
		done <- result
	}()
	return done
}

// collect waits for results, which must all have the same tokens.
func (f *fleet) collect(results ...<-chan client.Result) {
	f.Helper()
	for _, done := range results {
		f.until(func() string { return strings.Repeat("a job has no result", 1-len(done)) })
		result := <-done
		if f.answer == nil {
			f.answer = result.Tokens
		}
		if result.Error != nil || len(result.Tokens) != 8 || !slices.Equal(result.Tokens, f.answer) {
			f.Fatalf("got %v, %v and %q, want %v", result.Error, result.Tokens, result.Text, f.answer)
		}
	}
}

// enqueue sends a job to the durable queue, as a submitter from outside the release.
func (f *fleet) enqueue(id string) <-chan client.Result {
	address, secure := f.service("sluice-nats", "4222"), nats.RootCAs(f.certFile)
	if conn, err := nats.Connect(address, secure); err == nil {
		conn.Close()
		f.Error("NATS needs no login")
	}
	conn, err := nats.Connect(address, secure, nats.UserInfo("submitter", string(f.secret("sluice")["nats-submitter-password"])))
	f.check(err)
	f.Cleanup(conn.Close)
	done, job := make(chan client.Result, 1), fleetJob("chat")
	job.ID = id
	go func() {
		result, _ := client.New(conn, "").Queue(f.Context(), job) // the result has the error
		done <- result
	}()
	return done
}

func (f *fleet) serveFromZero() {
	f.awaitReady("sluice-nats", 3)
	f.awaitReady("sluice-orchestrator", 2)
	service := f.service("sluice", "8000")
	for token, want := range map[string]string{"": "invalid_token", string(f.secret("sluice")["token"]): `"id":"fixed","max_model_len":null`} {
		if models := f.send("GET", service+"/v1/models", token, ""); !strings.Contains(models, want) {
			f.Errorf("the models have no %s: %s", want, models)
		}
	}
	results := []<-chan client.Result{f.ask(service, "sluice", "fixed"), f.ask(service, "sluice", "auto")}
	for _, p := range f.find("sluice-orchestrator") {
		results = append(results, f.ask(p.ports["http"], "sluice", "chat"))
	}
	results = append(results, f.enqueue("a"), f.enqueue("b"), f.enqueue("c"))
	f.scaleTo(5, 1, 1)
	f.collect(results[:2]...)

	// All this time, sync has found the worker of chat alive.
	f.until(func() string {
		if found := f.find("sluice-chat"); len(found) != 1 || !found[0].hasStarted || found[0].isReady {
			return "no worker waits for its download"
		}
		return ""
	})
	f.openHub()
	f.collect(results[2:]...)
}

// upgradeUnderAJob replaces the orchestrators and the NATS nodes, while an orchestrator holds a job and the queue has another.
func (f *fleet) upgradeUnderAJob() {
	secret, downloads, old := f.secret("sluice"), f.hub.Downloads(), append(f.find("sluice-orchestrator"), f.find("sluice-nats")...)
	held, queued := f.ask(old[0].ports["http"], "sluice", "chat"), f.enqueue("d")
	output(f.T, f.helm("sluice", append(f.values, "--set", "orchestrator.settings.queue-limit=1000000,nats.memory=3Gi")...))
	f.until(func() string {
		if i := slices.IndexFunc(old, func(p *process) bool { return !p.isDeleted }); i >= 0 {
			return old[i].Metadata.Name + " is not replaced"
		}
		return ""
	})
	if !reflect.DeepEqual(f.secret("sluice"), secret) || len(f.find("sluice-chat")) > 0 {
		f.Error("the upgrade has changed the secret, or the size of a pool")
	}
	f.scale("StatefulSet", "sluice-chat-main", 1)
	f.collect(held, queued)
	f.awaitReady("sluice-nats", 3)
	f.awaitReady("sluice-orchestrator", 2)
	f.collect(f.ask(f.service("sluice", "8000"), "sluice", "chat"))
	if again := f.hub.Downloads() - downloads; again > 0 {
		f.Errorf("%d files were downloaded again", again)
	}
}
