package orchestrator_test

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator"
	"github.com/sluice/sluice/stages"
)

func TestACancelCannotOvertakeItsJob(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	r.orchestrator(orchestrator.Config{Stages: streaming("absent")})
	for i := range 5 {
		id := fmt.Sprint("job-", i)
		slowToParse := fmt.Appendf(nil, `{"id": %q, "prompt": %q}`, id, strings.Repeat("x", 200_000))
		if err := r.conn.PublishRequest("sluice.jobs", r.conn.NewInbox(), slowToParse); err != nil {
			t.Fatal(err)
		}
		if status, err := r.client.Cancel(r.ctx, id); err != nil || status != wire.StatusCancelled {
			t.Fatalf("got %q, %v", status, err)
		}
	}
}

func TestResultsInMemoryTakeAQuarterOfTheAllowance(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	o := r.orchestrator(orchestrator.Config{Stages: streaming("talk"), MemoryBytes: 16 << 20})
	r.worker(stages.Config{}, stage("talk", func(ctx context.Context, task *stages.Task) error {
		return task.Send(ctx, stages.Chunk{Text: strings.Repeat("x", 1500<<10)})
	}))
	r.awaitWorkers(o, 1)
	ask := func() (result client.Result) {
		reply, err := r.conn.RequestWithContext(r.ctx, "sluice.jobs", []byte("Hi"))
		if err != nil || wire.DecodeJSON(reply.Data, &result) != nil {
			t.Fatalf("got %+v, %v", result, err)
		}
		return result
	}
	isKept := func(result client.Result) bool {
		_, err := r.client.Resolve(r.ctx, result)
		return result.Ref != nil && err == nil
	}
	first, second := ask(), ask()
	r.failed(ask(), client.ErrOverloaded, "kept in memory") // nobody has fetched the others yet
	if !isKept(first) || !isKept(ask()) || !isKept(second) || isKept(first) {
		t.Error("a new result should take the place of the one that was fetched, and of no other")
	}
}
