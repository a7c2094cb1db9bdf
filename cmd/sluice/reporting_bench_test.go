package main

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// BenchmarkReporting runs b.N short jobs on a server that logs, keeps and traces each of them. One in ten times out, and one in
// ten is refused. It reports the server's resident set after each fifth of them. The prefix cache would fill with their
// random answers, up to its limit.
func BenchmarkReporting(b *testing.B) {
	if b.N == 1 { // the testing package's trial run
		return
	}
	var tracedBytes, timedOut atomic.Int64
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		bytes, _ := io.Copy(io.Discard, r.Body)
		tracedBytes.Add(bytes)
	}))
	defer receiver.Close()
	serve := command(b, "serve", "--model", testmodel.GGUF(b, "moe", "q8_0"), "--prefix-cache", "off")
	serve.Env = append(serve.Env, "OTEL_EXPORTER_OTLP_ENDPOINT="+receiver.URL)
	server := background(b, serve)
	server.awaitServing()
	c := client.New(connect(b, server.url("nats")), "")

	run := func(i int) error {
		job := client.Job{Prompt: client.Prompt{Text: "Why?"}, MaxTokens: new(2), IgnoreEOS: true}
		switch i % 10 {
		case 0:
			job.MaxTokens, job.TimeoutSeconds = new(1000), new(0.002)
		case 1:
			job.MaxTokens = new(-1)
		}
		result, err := c.Submit(b.Context(), job)
		if i%10 == 0 && result.Stats != nil && result.Error != nil {
			timedOut.Add(1)
		}
		if i%10 < 2 {
			return nil
		}
		return err
	}
	for fifth := range 5 {
		var jobs errgroup.Group
		jobs.SetLimit(16)
		for i := range b.N / 5 {
			jobs.Go(func() error { return run(i) })
		}
		check(b, jobs.Wait())
		b.ReportMetric(residentBytes(b, server)/(1<<20), fmt.Sprintf("MiB-at-%d/5", fifth+1))
	}
	b.ReportMetric(float64(timedOut.Load()), "timeouts")
	b.ReportMetric(float64(tracedBytes.Load())/float64(b.N), "traced-B/job")
}
