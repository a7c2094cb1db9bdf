package lease

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/wire"
)

func TestDroppingABusyLeaseHoldsUpNoOther(t *testing.T) {
	table := newTable(t)
	lease, _ := open(t, table)
	var group sync.WaitGroup
	defer group.Wait()
	inStep, dropped, endStep := make(chan struct{}), make(chan struct{}), make(chan struct{})
	defer close(endStep)
	group.Go(func() {
		_ = table.Use(t.Context(), lease, func(ctx context.Context, s *engine.Sequence) error {
			context.AfterFunc(ctx, func() { close(dropped) })
			_, err := s.Extend(ctx, []int32{1}, func([]float32) (int32, bool) {
				close(inStep)
				<-endStep
				return 0, false
			})
			return err
		})
	})
	<-inStep
	group.Go(func() { table.Expire(time.Now().Add(2 * wire.LeaseTTL)) })
	<-dropped
	// The lease's release now waits for the step, and the table must not.
	if err := table.Commit(wire.Lease{ID: "other"}); !errors.Is(err, client.ErrStreamLost) {
		t.Errorf("a request for another stream gives %v", err)
	}
}
