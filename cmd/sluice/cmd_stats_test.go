package main

import (
	"net/http"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

func TestAnOperatorFindsBatchesRefusalsAndChangedWorkers(t *testing.T) {
	t.Parallel()
	dataDir := t.TempDir()
	p := startEchoPipeline(t, 1, 1, nil, "--data-dir", dataDir)
	expect := func(status int, want string, args ...string) {
		t.Helper()
		got := sluice(t, append(args, "--nats", p.url("nats"))...)
		if text := got.stdout + got.stderr; got.status != status || !regexp.MustCompile(want).MatchString(text) {
			t.Errorf("%q ends with %d, and prints\n%s\nwhich lacks %s", args, got.status, text, want)
		}
	}
	private := wire.NewPrivateBatch()
	jobs := writeFile(t, "jobs.jsonl", `{"id": "job 2", "prompt": "0"}`+"\n"+`{"id": "job 3", "prompt": "0"}`+"\n")
	for _, batch := range []string{"night", private} {
		expect(0, `"backlog_ms":`, "submit", "--queue", "--batch", batch, "--jobs", jobs)
	}
	conn := connect(t, p.url("nats"))
	check(t, request(t, conn, `{"id": "unannounced id", "batch": "unlisted", "prompt": "0"}`).Err())
	_, err := conn.RequestMsgWithContext(t.Context(), &nats.Msg{
		Subject: "sluice.jobs", Header: nats.Header{"X-Request-Id": {"ticket-7"}}, Data: []byte(`{"id": "chat", "prompt": "0"}`),
	})
	check(t, err)
	request(t, conn, `{"prompt": "0", "max_tokens": -5}`)

	expect(0, `(?s)^Job +job 3, in batch night\n.*\nQueued +\d{4}-.*, and waited .*s in the durable queue\nBegan `,
		"explain", "--batch", "night", "job 3")
	expect(1, `batch "night" has no job with the id "3".* "job 3"`, "explain", "--batch", "night", "3")
	expect(1, `no job of the batch "day"`, "explain", "--batch", "day", "3")
	expect(1, `"night" is a batch.*sluice stats --batch`, "explain", "night")
	expect(1, `"job 3" is the id of a job in the batch "night"`, "explain", "job 3")
	for _, flag := range []string{"--batch", "--search"} {
		expect(0, `^The latest.*night.*\n.* backlog .*\n(.* job [23] .*\n){2}(Note|For)(?s:.*)explain --batch night "job [23]"\n$`,
			"stats", flag, "night")
	}
	expect(0, `^The latest.*\n.*\n(.* [0-9a-f]{32} .*\n){2}Note`, "stats", "--batch", private)
	expect(0, ` chat .*\n +└ X-Request-Id ticket-7\n`, "stats", "--recent")
	expect(0, `(?s)no failed jobs.* 1\s+invalid_job.* any\s+time.* log`, "stats", "--failed", "--since", "20s")
	expect(0, `(?s)┘\n\nSucceeded +6\nFailed +0\nRefused +1 invalid_job\nRunning +0\nWaiting +0\nLatency +\d.*sluice stats --slowest\n$`, "stats")

	status, body := get(t, p.url("http")+"/v1/requests?since=2h", "")
	if status != http.StatusOK || strings.Count(body, `"ended"`) != 6 || strings.Count(body, `"given_id"`) != 2 {
		t.Errorf("the last two hours give %d %s", status, body)
	}
	for _, secret := range []string{private, "unannounced", "unlisted"} {
		if strings.Contains(body+p.wholeLog(), secret) {
			t.Errorf("the history or the log gives away %s", secret)
		}
	}

	check(t, p.cmd.Process.Signal(syscall.SIGTERM))
	p.exitStatus()
	p.process = background(t, command(t, "orchestrator", "--data-dir", dataDir))
	expect(0, `(?s)Ledger.*Note: the worker \S+ is no longer in the pipeline`, "explain", "chat")
}
