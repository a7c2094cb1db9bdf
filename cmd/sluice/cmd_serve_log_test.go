package main

import (
	"bufio"
	"encoding/json"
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
