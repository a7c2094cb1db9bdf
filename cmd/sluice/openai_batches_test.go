//go:build integration && linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/openai/openai-go/v3"
)

func uploadLines(t *testing.T, client *openai.Client, count int) string {
	var lines strings.Builder
	for i := range count {
		fmt.Fprintf(&lines, `{"custom_id":"%d","method":"POST","url":"/v1/completions","body":{"prompt":"%[1]d"}}`+"\n", i)
	}
	var file *openai.FileObject
	eventually(t, "the server takes a file", func() bool {
		var err error
		file, err = client.Files.New(t.Context(), openai.FileNewParams{File: strings.NewReader(lines.String()), Purpose: "batch"})
		return err == nil
	})
	return file.ID
}

func TestAnHTTPBatchSurvivesAKillOfEverything(t *testing.T) {
	t.Parallel()
	const jobs = 200
	ctx, dataDir := t.Context(), t.TempDir()
	killed := startEchoPipeline(t, jobs, jobs/2, make(chan struct{}), "--data-dir", dataDir)
	client := goClient(killed.url("http"))
	batch, err := client.Batches.New(ctx, openai.BatchNewParams{
		InputFileID: uploadLines(t, &client, jobs), Endpoint: "/v1/completions", CompletionWindow: "24h",
	})
	check(t, err)
	reaches := func(status openai.BatchStatus, completed int64) {
		eventually(t, fmt.Sprint("the batch is ", status, " with ", completed), func() bool {
			batch, err = client.Batches.Get(ctx, batch.ID)
			check(t, err)
			return batch.Status == status && batch.RequestCounts.Completed == completed
		})
	}
	reaches("in_progress", jobs/2)
	killed.kill()

	restarted := startEchoPipeline(t, jobs, jobs, nil, "--data-dir", dataDir)
	client = goClient(restarted.url("http"))
	reaches("completed", jobs)
	response, err := client.Files.Content(ctx, batch.OutputFileID)
	check(t, err)
	defer response.Body.Close()
	output := json.NewDecoder(response.Body)
	for i := range jobs {
		var line struct {
			CustomID string `json:"custom_id"`
			Response struct{ Body openai.Completion }
		}
		check(t, output.Decode(&line))
		if want := strconv.Itoa(i); line.CustomID != want || line.Response.Body.Choices[0].Text != want {
			t.Fatalf("line %d is %+v", i, line)
		}
		if i < jobs/2 && restarted.runs[i].Load() > 0 {
			t.Errorf("request %d ran again", i)
		}
	}
	if rest, _ := io.ReadAll(io.MultiReader(output.Buffered(), response.Body)); string(rest) != "\n" {
		t.Errorf("the output goes on with %q", rest)
	}
}

// fetch gets a path as a program of the account that sends the same key as goClient.
func (a account) fetch(url, path string) string {
	const script = `exec 3<>/dev/tcp/$0; printf 'GET %s HTTP/1.0\r\nHost: localhost\r\nAuthorization: Bearer unused\r\n\r\n' "$1" >&3; cat <&3`
	address := strings.Replace(strings.TrimPrefix(url, "http://"), ":", "/", 1)
	return finish(a.t, a.adopt(exec.Command("bash", "-c", script, address, path)), "").stdout
}

func TestLocalUsersDoNotSeeEachOthersFiles(t *testing.T) {
	operator, stranger, ok := twoAccounts(t)
	if !ok {
		return
	}
	url := background(t, operator.command("orchestrator")).url("http")
	client := goClient(url)
	id := uploadLines(t, &client, 1)
	content := "/v1/files/" + id + "/content"
	if got := (account{t, 0, "/"}).fetch(url, content); !strings.Contains(got, `"custom_id":"0"`) {
		t.Errorf("another program of the same user got %s", got)
	}
	for _, other := range []account{operator, stranger} {
		if got := other.fetch(url, content); !strings.Contains(got, "404 Not Found") {
			t.Errorf("user %d got %s", other.uid, got)
		}
		if got := other.fetch(url, "/v1/files"); !strings.Contains(got, `"data":[]`) {
			t.Errorf("user %d lists %s", other.uid, got)
		}
	}
}
