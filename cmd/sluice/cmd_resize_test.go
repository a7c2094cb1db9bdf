package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/internal/wire"
)

func (o outcome) expectOutput(t *testing.T, status int, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if o.status != status || !regexp.MustCompile(pattern).MatchString(o.stdout+o.stderr) {
			t.Errorf("got %+v, want status %d and %q", o, status, pattern)
		}
	}
}

func serveResizable(t *testing.T, flags ...string) *process {
	args := []string{"serve", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--memory=512MiB", "--expert-cache=25%", "--replica=Main"}
	server := background(t, command(t, append(args, flags...)...))
	server.await("ready")
	return server
}

func findWorker(t *testing.T, conn *nats.Conn) resize.Worker {
	t.Helper()
	worker, err := resize.Find(t.Context(), conn, "", "Main")
	check(t, err)
	return worker
}

func TestTheOwnerResizesWithoutSettings(t *testing.T) {
	t.Parallel()
	server := serveResizable(t)
	url := "--nats=" + server.url("nats")
	background(t, command(t, "worker", url, "--stage=postprocess", "--replica=text", "--model", testmodel.GGUF(t, "moe", "q8_0"))).await("ready")

	show := command(t, "resize", url)
	show.Env = append(show.Env, "SLUICE_MEMORY=300MiB") // which is for a start
	finish(t, show, "").expectOutput(t, 0, `Main +│ now`, `--memory +│ 512 MiB`, `25% of the experts`)
	sluice(t, "resize", url, "--memory=256MiB", "--expert-cache=auto").expectOutput(t, 0,
		`--memory +│ 512 MiB +│ 256 MiB`, `25% of the experts +│ .*100% of the experts`, `A restart goes back to the flags`)
	if logged := server.await("resized"); logged["memory"] != "256 MiB" || logged["memory_before"] != "512 MiB" {
		t.Errorf("the log says %v", logged)
	}
	var result resize.Result
	check(t, json.Unmarshal([]byte(sluice(t, "resize", "Main", url, "--expert-cache=50%", "--json").stdout), &result))
	if after := result.After; after.MemoryBytes != 256<<20 || 2*after.Models[0].CacheBytes != after.Models[0].ExpertBytes {
		t.Errorf("got %+v", after)
	}
	sluice(t, "resize", url, "--memory=1MiB").expectOutput(t, 1, `Main was not resized: .* needs --memory \d+MiB or more`)
	sluice(t, "resize", url, "text", "--memory=1GiB").expectOutput(t, 1, `text was not resized: it runs no stage that loads`)
	sluice(t, "resize", url, "--prefix=other").expectOutput(t, 1, `no worker answers under the prefix other`)
	sluice(t, "resize", url, "--expert-cache=0.4").expectOutput(t, 2, `or a share such as 40%`)
}

func TestAWorkerThatLoadsIsNotResized(t *testing.T) {
	t.Parallel()
	hub := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
	t.Cleanup(hub.Close)
	cmd := command(t, "serve", "--model", "org/slow")
	cmd.Env = append(cmd.Env, "HF_HUB_OFFLINE=", "HF_ENDPOINT="+hub.URL)
	sluice(t, "resize", "--nats", background(t, cmd).url("nats"), "--memory=1GiB").expectOutput(t, 1, "still loading its model")
}

// tryAsReplySubject has the pipeline answer requests to the subject of a worker's orders. One of them is a valid order.
func tryAsReplySubject(t *testing.T, submitter *nats.Conn, worker resize.Worker) {
	t.Helper()
	subject := wire.Prefix("").Internal("resize." + worker.ID)
	order := fmt.Appendf(nil, `{"replica":"Main","challenge":%q,"change":{"memory_bytes":268435456}}`, worker.Challenge)
	for _, service := range []string{"sluice.jobs", "sluice.queue", "sluice.result", "sluice.stats", subject} {
		check(t, submitter.PublishRequest(service, subject, order))
	}
	if result := request(t, submitter, `{"prompt":"Hi","max_tokens":1}`); result.Error != nil { // so those have been handled
		t.Error(result.Error)
	}
}

func TestTheTokensOfSubmittersDoNotResize(t *testing.T) {
	t.Parallel()
	const natsToken, httpToken, operatorToken = "of-nats-submitters", "of-http-submitters", "of-the-operator-alone"
	const smaller, login = "--memory=256MiB", "--nats-token=" + natsToken
	closed := serveResizable(t, login)
	sluice(t, "resize", "--nats", closed.url("nats"), login, smaller).expectOutput(t, 1, "only an operator.*start the worker with SLUICE_OPERATOR_TOKEN")

	server := serveResizable(t, login, "--token="+httpToken, "--operator-token="+operatorToken)
	url, submitter := "--nats="+server.url("nats"), connect(t, server.url("nats"), nats.Token(natsToken))
	sluice(t, "resize", url, "--nats-token="+httpToken, smaller).expectOutput(t, 1, "refused the login")
	sluice(t, "resize", url, login, smaller).expectOutput(t, 1, "only an operator.*set SLUICE_OPERATOR_TOKEN")
	worker := findWorker(t, submitter)
	for _, token := range []string{natsToken, httpToken} {
		_, err := resize.Order(t.Context(), submitter, "", worker, token, resize.Change{MemoryBytes: new(int64(256 << 20))})
		if err == nil || !strings.Contains(err.Error(), "not the worker's") {
			t.Errorf("%s as the operator token gives %v", token, err)
		}
	}
	tryAsReplySubject(t, submitter, worker)

	overheard, err := submitter.SubscribeSync(wire.Prefix("").Internal("resize." + worker.ID))
	check(t, err)
	check(t, submitter.Flush())
	sluice(t, "resize", url, login, "--operator-token="+operatorToken, smaller).expectOutput(t, 0, `512 MiB +│ 256 MiB`)
	for {
		order, err := overheard.NextMsg(patience)
		check(t, err)
		if order.Header.Get("Sluice-Signature") == "" {
			continue
		}
		reply, err := submitter.RequestMsg(&nats.Msg{Subject: order.Subject, Header: order.Header, Data: order.Data}, patience)
		if err != nil || !strings.Contains(string(reply.Data), "refusal") || strings.Contains(fmt.Sprint(order.Header), operatorToken) {
			t.Errorf("the overheard order %v, sent again, gives %+v (%v)", order.Header, reply, err)
		}
		break
	}
	sluice(t, "serve", login, "--operator-token="+natsToken).expectOutput(t, 2, "every submitter could resize")
	for _, login := range []string{natsToken, strings.Replace(natsToken, "-", "%2D", 1)} {
		urls := "--nats=" + server.url("nats") + ", " + strings.Replace(server.url("nats"), "://", "://"+login+"@", 1)
		sluice(t, "serve", urls, "--model=absent.gguf", "--operator-token="+natsToken).expectOutput(t, 2, "every submitter could resize")
		sluice(t, "serve", urls, "--model=absent.gguf", "--token="+natsToken).expectOutput(t, 2, "every HTTP caller could read")
	}
	sluice(t, "serve", "--operator-token=short").expectOutput(t, 2, "16 characters or more")
}

func TestOnlyThePipelinesAccountResizes(t *testing.T) {
	t.Parallel()
	stock, err := os.ReadFile("../../deploy/nats.conf")
	check(t, err)
	cmd := command(t)
	config := filepath.Join(cmd.Dir, "nats.conf")
	check(t, os.WriteFile(config, []byte(strings.Replace(string(stock), "127.0.0.1:4222", `"127.0.0.1:-1"`, 1)), 0o600))
	cmd.Env = append(os.Environ(), "RUN_AS_NATS="+config, "PIPELINE_PASSWORD=inside", "SUBMITTER_PASSWORD=outside")
	broker := background(t, cmd)
	eventually(t, "NATS is ready", func() bool { return strings.Contains(broker.wholeLog(), "Server is ready") })
	address := regexp.MustCompile(`client connections on (\S+)`).FindStringSubmatch(broker.wholeLog())[1]
	operator, submitter := "nats://pipeline:inside@"+address, "nats://submitter:outside@"+address
	serveResizable(t, "--nats", operator).awaitServing()

	sluice(t, "resize", "--nats", submitter, "--memory=256MiB").expectOutput(t, 1, "only an operator may resize.*as a submitter does")
	tryAsReplySubject(t, connect(t, submitter), findWorker(t, connect(t, operator)))
	sluice(t, "resize", "--nats", operator, "--memory=300MiB").expectOutput(t, 0, `512 MiB +│ 300 MiB`)
}

func TestARefusalNamesTheExpertCacheAndTheLeastWithoutIt(t *testing.T) {
	t.Parallel()
	const least = `--expert-cache .*; with --expert-cache auto, --memory (\d+)MiB is enough`
	model, path := testmodel.Small(gguf.Q8_0), filepath.Join(t.TempDir(), "moe.gguf")
	model.Experts = 24 // which take several MiB
	check(t, model.Write(t.Context(), path, progress.Reporter{}))
	moe, dense := "--model="+path, "--model="+testmodel.GGUF(t, "dense", "q8_0")
	for _, serve := range [][]string{{"serve", moe}, {"serve", moe, dense}} {
		sluice(t, append(serve, "--memory=1MiB", "--expert-cache=100%")...).expectOutput(t, 1, least)
		server := background(t, command(t, append(serve, "--memory=512MiB", "--expert-cache=100%")...))
		server.await("ready")
		resizeTo := func(mib int, flags ...string) outcome {
			return sluice(t, append([]string{"resize", "--nats", server.url("nats"), fmt.Sprintf("--memory=%dMiB", mib)}, flags...)...)
		}
		refusal := resizeTo(1)
		named := captures(least, refusal.stderr)
		if len(named) != 1 {
			t.Fatalf("got %+v", refusal)
		}
		mib, err := strconv.Atoi(named[0])
		check(t, err)
		resizeTo(mib-1, "--expert-cache=auto").expectOutput(t, 1, `--memory `+named[0]+`MiB or more[^;]*$`)
		resizeTo(mib, "--expert-cache=auto").succeeded(t)
		server.kill()
	}
}
