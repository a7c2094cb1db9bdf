package orchestrator_test

import (
	"bytes"
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

// BenchmarkOverhead compares three stages that do nothing with bare messages over the same six hops.
// Each member has its own TCP connection to one embedded server.
func BenchmarkOverhead(b *testing.B) {
	pipelines := []struct {
		name  string
		start func(*rig)
	}{{"bare", startBare}, {"sluice", startIdleStages}}
	for _, callers := range []int{1, 64, 512} {
		for _, pipeline := range pipelines {
			b.Run(pipeline.name+"/callers="+strconv.Itoa(callers), func(b *testing.B) {
				r := newRig(b)
				pipeline.start(r)
				times := make([]time.Duration, b.N)
				var next atomic.Int64
				var group sync.WaitGroup
				b.ResetTimer()
				for range callers {
					group.Go(func() {
						for i := next.Add(1); i <= int64(b.N); i = next.Add(1) {
							since := time.Now()
							reply, err := r.conn.RequestWithContext(r.ctx, "sluice.jobs", []byte(`{"prompt":"Hi"}`))
							times[i-1] = time.Since(since)
							if err != nil || bytes.Contains(reply.Data, []byte(`"error"`)) {
								b.Errorf("%v, %v", reply, err)
								return
							}
						}
					})
				}
				group.Wait()
				slices.Sort(times)
				b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "jobs/s")
				b.ReportMetric(float64(times[b.N/2].Microseconds()), "median-µs")
			})
		}
	}
}

func startIdleStages(r *rig) {
	o := r.orchestrator(orchestrator.Config{Stages: streaming("a", "b", "c")})
	for _, name := range []string{"a", "b", "c"} {
		r.worker(stages.Config{}, stages.Spec{Name: name, Concurrency: 512,
			Stage: stages.Func(func(context.Context, *stages.Task) error { return nil })})
	}
	r.eventually("it is ready", o.Ready)
}

func startBare(r *rig) {
	forward := func(conn *nats.Conn, from, to string) {
		_, err := conn.Subscribe(from, func(m *nats.Msg) {
			if to == "" {
				_ = m.Respond(m.Data)
			} else {
				_ = conn.PublishRequest(to, m.Reply, m.Data)
			}
		})
		if err != nil || conn.Flush() != nil {
			r.t.Fatal(err)
		}
	}
	front := brokertest.Connect(r.t, r.server)
	forward(front, "sluice.jobs", "a")
	forward(brokertest.Connect(r.t, r.server), "a", "b")
	forward(brokertest.Connect(r.t, r.server), "b", "c")
	forward(brokertest.Connect(r.t, r.server), "c", "back")
	forward(front, "back", "")
}

// BenchmarkToken follows one token at a time from the second stage to a client, as in one process.
func BenchmarkToken(b *testing.B) {
	r, arrived := newRigOn(b, broker.Config{}), make(chan struct{})
	o := r.orchestrator(orchestrator.Config{Stages: streaming("decode", "postprocess")})
	r.worker(stages.Config{}, stage("postprocess", relay), stage("decode", func(ctx context.Context, task *stages.Task) error {
		for range b.N {
			if err := task.Send(ctx, stages.Chunk{Text: " word", Tokens: []int32{1318}}); err != nil {
				return err
			}
			<-arrived
		}
		return nil
	}))
	r.eventually("it is ready", o.Ready)
	b.ResetTimer()
	if _, err := r.client.Stream(r.ctx, prompt("x"), func(client.Delta) error { arrived <- struct{}{}; return nil }); err != nil {
		b.Fatal(err)
	}
}
