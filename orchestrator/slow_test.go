package orchestrator_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// The ways in which a load's bytes travel.
const (
	asHandoff = "hand-offs"
	asChunks  = "chunks"
	asJob     = "large jobs"
	asOutput  = "output"
)

// The members whose link may be slow.
const (
	senderUp         = "sender"
	receiverDown     = "receiver"
	orchestratorUp   = "orchestrator sending"
	orchestratorDown = "orchestrator receiving"
)

// load is jobs that all at once move bytes from the stage "source" to the stage "sink", past one slow link.
type load struct {
	way, slow                          string
	senders, receivers, jobs, jobBytes int
	bytesPerSecond                     int
}

func (l load) String() string {
	return fmt.Sprintf("%s/slow %s/%d to %d/%.2f MBps", l.way, l.slow, l.senders, l.receivers, float64(l.bytesPerSecond)/1e6)
}

func (l load) dataTime() time.Duration {
	return time.Duration(l.jobs*l.jobBytes) * time.Second / time.Duration(l.bytesPerSecond)
}

// slowRig is a pipeline for a load.
type slowRig struct {
	*rig
	load
	o               *orchestrator.Orchestrator
	link            brokertest.Link
	conns           []*nats.Conn
	startReconnects int          // a first try may time out on a loaded machine
	held            *gate        // of a job without max_tokens, in sink
	begun           atomic.Int64 // calls of source
}

func newSlowRig(r *rig, l load) *slowRig {
	s := &slowRig{rig: r, load: l, held: newGate()}
	s.o = r.orchestratorOn(s.connect(orchestratorUp, orchestratorDown), orchestrator.Config{
		Stages: streaming("source", "sink"), MemoryBytes: 2 << 30, Log: slog.New(slog.NewTextHandler(r.t.Output(), nil)),
	})
	config := stages.Config{Transfer: "nats"}
	for i := range l.senders {
		config.Replica = fmt.Sprint("source", i)
		r.workerOn(s.connect(senderUp, ""), config,
			stages.Spec{Name: "source", Stage: stages.Func(s.source), Concurrency: l.jobs/l.senders + 1})
	}
	for i := range l.receivers {
		config.Replica = fmt.Sprint("sink", i)
		r.workerOn(s.connect("", receiverDown), config,
			stages.Spec{Name: "sink", Stage: stages.Func(s.sink), Concurrency: l.jobs + 1})
	}
	r.awaitWorkers(s.o, l.senders+l.receivers)
	s.startReconnects = s.reconnects()
	return s
}

func (s *slowRig) connect(up, down string) *nats.Conn {
	var conn *nats.Conn
	switch s.slow {
	case up:
		s.link.UpBytesPerSecond = s.bytesPerSecond
		conn = brokertest.ConnectSlow(s.t, s.server, &s.link)
	case down:
		s.link.DownBytesPerSecond = s.bytesPerSecond
		conn = brokertest.ConnectSlow(s.t, s.server, &s.link)
	default:
		conn = brokertest.Connect(s.t, s.server)
	}
	s.conns = append(s.conns, conn)
	return conn
}

var zeros = make([]byte, 128<<10)

// source sends as many bytes as the job's max_tokens says.
func (s *slowRig) source(ctx context.Context, task *stages.Task) error {
	if task.Job().MaxTokens == nil {
		return relay(ctx, task)
	}
	s.begun.Add(1)
	each := func(send func([]byte) error) (err error) {
		for left := *task.Job().MaxTokens; left > 0 && err == nil; left -= len(zeros) {
			err = send(zeros[:min(left, len(zeros))])
		}
		return err
	}
	switch s.way {
	case asHandoff:
		return task.Stream(ctx, func(w io.Writer) error {
			return each(func(data []byte) error { _, err := w.Write(data); return err })
		})
	case asJob:
		return nil
	}
	return each(func(data []byte) error { return task.Send(ctx, stages.Chunk{Data: data}) })
}

// sink answers with the number of bytes that it got.
func (s *slowRig) sink(ctx context.Context, task *stages.Task) (err error) {
	if task.Job().MaxTokens == nil {
		return s.held.Process(ctx, task)
	}
	var got int64
	switch s.way {
	case asHandoff:
		var handoff *stages.Handoff
		handoff, err = task.Handoff(ctx)
		if err == nil {
			got, err = io.Copy(io.Discard, handoff)
		}
	case asJob:
		got = int64(len(task.Job().Messages[0].Content))
	default:
		err = eachChunk(ctx, task, func(chunk stages.Chunk) error {
			got += int64(len(chunk.Data))
			if s.way == asOutput {
				return task.Send(ctx, chunk)
			}
			return nil
		})
	}
	if err != nil {
		return err
	}
	return task.Send(ctx, stages.Chunk{Text: strconv.FormatInt(got, 10)})
}

// submit starts jobs of one size, and returns a function that waits for them and counts their retries.
func (s *slowRig) submit(jobs, sizeBytes int) (wait func() (retries int)) {
	results := make(chan client.Result, jobs)
	for i := range jobs {
		job := prompt(strconv.Itoa(i)) // so that they spread over the senders
		job.MaxTokens = &sizeBytes
		if s.way == asJob {
			content := job.Prompt.Text + strings.Repeat("x", sizeBytes-len(job.Prompt.Text))
			job.Prompt, job.Messages = client.Prompt{}, []client.Message{{Role: "user", Content: content}}
		}
		go func() { results <- s.o.Run(s.ctx, job, nil) }()
	}
	return func() (retries int) {
		for range jobs {
			result := s.succeeded(receive(s.rig, results))
			if result.Text != strconv.Itoa(sizeBytes) {
				s.t.Errorf("%s bytes of %d arrived", result.Text, sizeBytes)
			}
			retries += result.Stats.E2E.Retries
		}
		return retries
	}
}

func (s *slowRig) reconnects() (count int) {
	for _, conn := range s.conns {
		count += int(conn.Stats().Reconnects)
	}
	return count - s.startReconnects
}

// Each load is over 3 s of data, which is longer than the silence that counts as a death or a loss.
// A few loads run at a time, so that the CPU is not what is slow.
func TestASlowLinkCausesNoRetry(t *testing.T) {
	const rate, small, large = 1_250_000, 160 << 10, 700_000
	run := func(test func(*slowRig), loads ...load) {
		tests := map[string]func(*rig){}
		for _, l := range loads {
			tests[l.String()] = func(r *rig) { test(newSlowRig(r, l)) }
		}
		together(t, tests)
	}
	run(theQueueStaysShort,
		load{asHandoff, senderUp, 1, 1, 32, small, rate},
		load{asHandoff, receiverDown, 4, 1, 32, small, rate},
		load{asChunks, senderUp, 1, 1, 32, small, rate},
		load{asChunks, receiverDown, 4, 1, 32, small, rate},
		load{asOutput, orchestratorDown, 1, 1, 32, small, rate},
		load{asJob, orchestratorUp, 1, 1, 1, 3 << 20, rate},
		load{asJob, orchestratorUp, 1, 1, 8, large, rate})
	run(aBystanderIsKept,
		load{asJob, receiverDown, 10, 1, 10, large, rate},
		load{asJob, senderUp, 1, 6, 6, large, rate})
	run(aShortJobOvertakes,
		load{asHandoff, receiverDown, 1, 1, 16, 64 << 20, rate},
		load{asChunks, receiverDown, 1, 1, 16, 64 << 20, rate},
		load{asJob, orchestratorUp, 1, 1, 16, large, rate / 2})
	run(aShortJobPassesAFetch, load{asJob, orchestratorUp, 1, 1, 1, 30 << 20, rate})
}

func theQueueStaysShort(s *slowRig) {
	if retries := s.submit(s.jobs, s.jobBytes)(); retries > 0 || s.reconnects() > 0 {
		s.t.Errorf("%d retries and %d reconnects", retries, s.reconnects())
	}
	if backlog := s.link.BacklogBytes(); backlog > 2<<20 {
		s.t.Errorf("%d bytes waited for the link", backlog)
	}
}

// Each of many windows lets one large job through, and together they keep the link busy for seconds.
func aBystanderIsKept(s *slowRig) {
	bystander := make(chan client.Result, 1)
	go func() { bystander <- s.o.Run(s.ctx, prompt("x"), nil) }()
	receive(s.rig, s.held.reached)
	retries := s.submit(s.jobs, s.jobBytes)()
	s.held.open()
	retries += s.succeeded(receive(s.rig, bystander)).Stats.E2E.Retries
	if retries > 0 {
		s.t.Errorf("%d retries", retries)
	}
}

// The long jobs are never waited for.
func aShortJobOvertakes(s *slowRig) {
	s.submit(s.jobs, s.jobBytes)
	s.eventually("the long jobs are under way", func() bool { return s.begun.Load() > 0 })
	s.submit(1, 20_000)()
	if summary, err := s.o.Summary(s.ctx); err != nil || int(summary.Requests) > s.jobs/2 {
		s.t.Errorf("the short job ended after %d others, %v", summary.Requests-1, err)
	}
}

func aShortJobPassesAFetch(s *slowRig) {
	s.submit(s.jobs, s.jobBytes)
	s.eventually("the long job's pieces are under way", func() bool { return s.link.BacklogBytes() > 32<<10 })
	s.submit(1, 20_000)()
	if s.begun.Load() > 1 {
		s.t.Error("the short job waited for the long one")
	}
}

// BenchmarkSlowLink reports the time of 32 jobs as a multiple of their data's time on the link.
func BenchmarkSlowLink(b *testing.B) {
	for _, l := range []load{
		{asHandoff, receiverDown, 1, 1, 32, 6_250_000, 12_500_000},
		{asHandoff, senderUp, 1, 1, 32, 6_250_000, 12_500_000},
		{asHandoff, receiverDown, 4, 1, 32, 6_250_000, 12_500_000},
		{asHandoff, receiverDown, 4, 1, 32, 625_000, 1_250_000},
		{asChunks, receiverDown, 4, 1, 32, 6_250_000, 12_500_000},
		{asJob, orchestratorUp, 1, 1, 32, 700_000, 1_250_000},
	} {
		b.Run(l.String(), func(b *testing.B) {
			var retries, reconnects, backlog int
			var took time.Duration
			for b.Loop() {
				s := newSlowRig(newRig(b), l)
				start := time.Now()
				retries += s.submit(l.jobs, l.jobBytes)()
				took += time.Since(start)
				reconnects, backlog = reconnects+s.reconnects(), max(backlog, s.link.BacklogBytes())
			}
			b.ReportMetric(took.Seconds()/l.dataTime().Seconds()/float64(b.N), "x-data-time")
			b.ReportMetric(float64(retries), "retries")
			b.ReportMetric(float64(reconnects), "reconnects")
			b.ReportMetric(float64(backlog)/(1<<20), "backlog-MiB")
		})
	}
}
