package main

import (
	"bufio"
	"encoding/json"
	"regexp"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestALogThatNobodyReadsStopsNoJob(t *testing.T) {
	t.Parallel()
	cmd := command(t, "serve", "--model", testmodel.GGUF(t, "moe", "q8_0"), "--log-stats", "request", "--log-format", "json")
	stderr, err := cmd.StderrPipe()
	check(t, err)
	check(t, cmd.Start())
	defer func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait() // it was killed
	}()
	var record struct{ Msg, NATS string }
	for lines := bufio.NewScanner(stderr); record.Msg != "listening" && lines.Scan(); {
		check(t, json.Unmarshal(lines.Bytes(), &record))
	}
	conn := connect(t, record.NATS)
	for range 150 { // with over 1 KiB of log each, twice what a pipe holds
		check(t, request(t, conn, `{"prompt": "Hi", "max_tokens": 1}`).Err())
	}
}

func TestAServerLogsItsWorkerAndItsRequests(t *testing.T) {
	t.Parallel()
	server := background(t, command(t, "serve", "--model", testmodel.GGUF(t, "moe", "q8_0")))
	server.await("a worker joined")
	url := server.url("nats")
	result := request(t, connect(t, url), `{"id": "a", "prompt": "Hi", "max_tokens": 3, "ignore_eos": true}`)
	check(t, result.Err())
	line := server.await("request")
	if line["id"] != "a" || line["model"] != result.Model || line["outcome"] != "length" || line["completion_tokens"] != 3.0 ||
		line["bottleneck"] != result.Stats.Bottleneck || line["tokens_per_s"] == nil {
		t.Errorf("the log has %v", line)
	}
	get(t, server.url("http")+"/models", "")
	if line := server.await("refused"); line["status"] != 404.0 {
		t.Errorf("the log has %v", line)
	}
	eventually(t, "sluice stats shows the refusal", func() bool {
		return regexp.MustCompile(`(?s)Refused.*other\W+not_found\W+404\W+1 `).MatchString(sluice(t, "stats", "--nats", url).stdout)
	})
}

func TestRunLogsNeitherItsWorkerNorItsRequest(t *testing.T) {
	t.Parallel()
	got := sluice(t, "run", "--model", testmodel.GGUF(t, "moe", "q8_0"), "-n", "1", "Hi")
	if got.status != 0 || strings.Contains(got.stderr, "a worker") || strings.Contains(got.stderr, "msg=request") {
		t.Errorf("got %+v", got)
	}
}
