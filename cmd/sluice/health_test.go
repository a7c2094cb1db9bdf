package main

import (
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/host/progress"
	"github.com/sluice/sluice/internal/test/testmodel"
)

func TestHealthForgetsADownloadThatHasEnded(t *testing.T) {
	var state serverState
	phases := newPhases(state.setProgress, "finding the model")
	phases.enter("loading the weights")
	task := progress.Reporter{Watch: phases.showTask}.Bytes("downloading", 2)
	task.Set(1)
	during := state.health().Message
	task.End()
	if after := state.health().Message; during != "downloading: 1 B of 2 B" || after != "loading the weights" {
		t.Errorf("it says %q, and then %q", during, after)
	}
}

func TestAnOverwrittenModelShowsInHealthAndAnotherWorkerTakesOver(t *testing.T) {
	t.Parallel()
	const cause = "the file changed after it was opened"
	model := testmodel.GGUF(t, "moe", "q8_0")
	server := background(t, command(t, "serve", "--model", model, "--expert-cache", "10%"))
	server.awaitServing()
	same, err := os.ReadFile(model)
	check(t, err)
	check(t, os.WriteFile(model, same, 0o600))

	conn := connect(t, server.url("nats"))
	if failure := request(t, conn, goodJob).Err(); failure == nil || !strings.Contains(failure.Error(), cause) {
		t.Fatalf("the job ended with %v", failure)
	}
	status, body := get(t, server.url("http")+"/health", "")
	if status != http.StatusServiceUnavailable || !strings.Contains(body, cause) || strings.Contains(body, `"serving"`) {
		t.Errorf("/health answers %d %s", status, body)
	}
	eventually(t, "the stats name the cause", func() bool {
		_, stats := get(t, server.url("http")+"/v1/stats", "")
		return strings.Contains(stats, cause)
	})
	background(t, command(t, "worker", "--stage", "prefill,decode,postprocess", "--model", model, "--nats", server.url("nats")))
	check(t, request(t, conn, goodJob).Err())
}
