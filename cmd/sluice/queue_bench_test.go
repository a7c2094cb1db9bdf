package main

import (
	"context"
	"io"
	"net/http"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/stages"
)

// BenchmarkBacklog queues b.N jobs on an orchestrator with default settings, and lists and cancels them. It then queues them again, runs
// them through three stages that do nothing, and checks that each ran once and has its result. Memory is the growth of the
// orchestrator's resident set, embedded NATS included, at its peak.
func BenchmarkBacklog(b *testing.B) {
	if b.N == 1 { // the testing package's trial run
		return
	}
	pipeline := writeFile(b, "pipeline.yaml", "stages: [{name: first}, {name: second}, {name: third}]\n")
	server := background(b, command(b, "orchestrator", "--pipeline", pipeline, "--log-stats", "off"))
	queue := client.New(connect(b, server.url("nats")), "")
	sender, tickets := queue.NewSender(nil), make([]client.Ticket, b.N)
	idleBytes := residentBytes(b, server)

	// forEach reports how fast all jobs pass through a step, and the memory meanwhile.
	forEach := func(step string, do func(i int, job *client.Job) error) {
		start, peakBytes := time.Now(), 0.0
		var jobs errgroup.Group
		jobs.SetLimit(32)
		for i := range b.N {
			id := strconv.Itoa(i)
			jobs.Go(func() error { return do(i, &client.Job{ID: id, Batch: "backlog", Prompt: client.Prompt{Text: id}}) })
			if i%1000 == 0 {
				peakBytes = max(peakBytes, residentBytes(b, server))
			}
		}
		check(b, jobs.Wait())

		b.ReportMetric(float64(b.N)/time.Since(start).Seconds(), step+"-jobs/s")
		b.ReportMetric((peakBytes-idleBytes)/float64(b.N), step+"-B/job")
	}
	send := func(i int, job *client.Job) (err error) {
		tickets[i], err = sender.Send(b.Context(), job)
		return err
	}
	timeCommand := func(name string, args ...string) {
		start := time.Now()
		printed := sluice(b, append([]string{"queue", "--nats", server.url("nats")}, args...)...)
		b.ReportMetric(time.Since(start).Seconds(), name+"-s")
		if printed.status != 0 {
			b.Fatal(printed.stderr)
		}
	}

	forEach("send", send)
	timeCommand("list-waiting", "list")
	timeCommand("cancel", "cancel", "backlog")
	forEach("resend", send)

	runs := make([]atomic.Int32, b.N)
	nothing := stages.Func(func(context.Context, *stages.Task) error { return nil })
	echo := stages.Func(func(ctx context.Context, task *stages.Task) error {
		i, err := strconv.Atoi(task.Job().Prompt.Text)
		if err != nil {
			return err
		}
		runs[i].Add(1)
		return task.Send(ctx, stages.Chunk{Text: task.Job().Prompt.Text})
	})
	worker, err := stages.Start(connect(b, server.url("nats")), stages.Config{}, stages.Spec{Name: "first", Stage: nothing, Concurrency: 128},
		stages.Spec{Name: "second", Stage: nothing, Concurrency: 128}, stages.Spec{Name: "third", Stage: echo, Concurrency: 128})
	check(b, err)
	defer worker.Close()
	forEach("run", func(i int, job *client.Job) error {
		result, err := sender.Wait(b.Context(), job, tickets[i])
		if err == nil && (result.Text != job.ID || runs[i].Load() != 1) {
			b.Errorf("job %d ran %d times, and gave %q", i, runs[i].Load(), result.Text)
		}
		return err
	})
	timeCommand("list-answered", "list")
	status, err := queue.BatchStatus(b.Context(), "backlog")
	if err != nil || status.Answered != int64(b.N) || status.Failed != 0 {
		b.Errorf("the batch is %+v: %v", status, err)
	}
	timeCommand("forget", "forget", "backlog")
}

var residentSeries = regexp.MustCompile(`\nprocess_resident_memory_bytes (\S+)`)

func residentBytes(b *testing.B, server *process) float64 {
	response, err := http.Get(server.url("http") + "/metrics")
	check(b, err)
	defer response.Body.Close()
	series, err := io.ReadAll(response.Body)
	check(b, err)
	bytes, err := strconv.ParseFloat(string(residentSeries.FindSubmatch(series)[1]), 64)
	check(b, err)
	return bytes
}
