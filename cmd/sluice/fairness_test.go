//go:build integration && linux

package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/metrics"
)

// BenchmarkRealChatBesideABatch times the first token of short chats on an idle server, and on one whose slots are all
// taken. It reports the difference in decode steps beside the batch, and also the time of a step.
func BenchmarkRealChatBesideABatch(b *testing.B) {
	const story = `"max_tokens":96,"ignore_eos":true`
	for name, start := range map[string]func(ctx context.Context, server *process){
		"choices": func(ctx context.Context, server *process) {
			go func() {
				_, _, _ = streamChat(ctx, server.url("http"), chatBody("Tell a story.", `"n":128,"stream":true,`+story), 0)
			}()
		},
		"queue": func(_ context.Context, server *process) {
			conn := connect(b, server.url("nats"))
			for i := range 128 {
				_, err := conn.Request("sluice.queue", fmt.Appendf(nil, `{"prompt":"Tell story number %d.",%s}`, i, story), patience)
				check(b, err)
			}
		},
	} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				server := background(b, command(b, "serve", "--model", testmodel.Real(b, "granite", "q8_0"), "--threads", "0"))
				server.awaitServing()
				url := server.url("http")
				timeChats(b, url, "warm")
				alone, stepsAlone := timeChats(b, url, "alone")

				ctx, cancel := context.WithCancel(b.Context())
				start(ctx, server)
				eventually(b, "the slots are taken", func() bool { return runningJobs(b, url) >= 32 })
				beside, steps := timeChats(b, url, "beside")
				if runningJobs(b, url) < 32 {
					b.Fatal("the batch ended before the chats did")
				}
				cancel()
				server.kill()

				own, step := median(alone), steps[len(steps)/4] // a longer gap has some prefill in it
				b.ReportMetric(own, "alone-ms")
				b.ReportMetric(median(stepsAlone), "step-alone-ms")
				b.ReportMetric(step, "step-ms")
				b.ReportMetric(slices.Max(beside), "worst-ms")
				b.ReportMetric(median(beside), "beside-ms")
				b.ReportMetric((median(beside)-own)/step, "median-steps")
				b.ReportMetric((slices.Max(beside)-own)/step, "worst-steps")
			}
		})
	}
}

func median(sorted []float64) float64 { return sorted[len(sorted)/2] }

func runningJobs(b *testing.B, url string) int {
	var summary metrics.Summary
	_, body := get(b, url+"/v1/stats", "")
	check(b, json.Unmarshal([]byte(body), &summary))
	return summary.Running
}

// timeChats returns the milliseconds to each chat's first token and between its later ones, both sorted. Each chat has
// a user of its own, so it reuses nothing.
func timeChats(b *testing.B, url, label string) (first, gaps []float64) {
	const chats, tokens = 15, 5
	for i := range chats {
		body := chatBody("Hi", fmt.Sprintf(`"stream":true,"ignore_eos":true,"max_tokens":%d,"user":"%s-%d"`, tokens, label, i))
		last := time.Now()
		response, err := http.Post(url+"/v1/chat/completions", "application/json", strings.NewReader(body))
		check(b, err)
		var times []float64
		for lines := bufio.NewScanner(response.Body); lines.Scan(); {
			if strings.Contains(lines.Text(), `"finish_reason":null`) {
				times, last = append(times, metrics.Milliseconds(time.Since(last))), time.Now()
			}
		}
		response.Body.Close()
		if len(times) != tokens {
			b.Fatalf("a chat had %d tokens, and the status %d", len(times), response.StatusCode)
		}
		first, gaps = append(first, times[0]), append(gaps, times[2:]...)
		time.Sleep(time.Duration(i) * 17 * time.Millisecond) // so that chats arrive at all points of a step
	}
	slices.Sort(first)
	slices.Sort(gaps)
	return first, gaps
}
