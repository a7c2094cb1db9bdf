package batch

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/client"
)

func TestAFileThatTheQueueCannotHoldIsRefused(t *testing.T) {
	const threeChoices = `{"custom_id": "a", "url": "/v1/completions", "body": {"prompt": "a", "n": 3}}`
	holdsTwo := func(context.Context, string) (client.BatchStatus, error) { return client.BatchStatus{Capacity: 2}, nil }
	silent := func(context.Context, string) (client.BatchStatus, error) {
		return client.BatchStatus{}, context.DeadlineExceeded
	}
	for input, isRefused := range map[string]bool{"a\nb\n": false, "a\n{\nb\n": false, "a\nb\nc\n": true, threeChoices: true} {
		b := newBatch(t, "jobs", input, "")
		err := b.checkCapacity(t.Context(), holdsTwo)
		if (err != nil) != isRefused || isRefused && !strings.Contains(fmt.Sprint(err), "has 3 jobs and the queue's memory holds 2") {
			t.Errorf("%q: got %v", input, err)
		}
		check(t, b.checkCapacity(t.Context(), silent))
	}
}

func TestOnlyALaterCancelOfAnAddedBatchCounts(t *testing.T) {
	cancelledAt := map[string]time.Time{"earlier": time.Unix(1, 0)}
	w := cancelWatch{status: func(_ context.Context, batch string) (client.BatchStatus, error) {
		return client.BatchStatus{CancelledAt: cancelledAt[batch]}, nil
	}}
	notified := 0
	synctest.Test(t, func(t *testing.T) {
		stop := w.start(t.Context(), func() { notified++ })
		w.add(t.Context(), "earlier")
		w.add(t.Context(), "own")
		cancelledAt["own"], cancelledAt[""] = time.Unix(2, 0), time.Unix(2, 0)
		stop()
	})
	if got := w.cancelled(); !slices.Equal(got, []string{"own"}) || notified != 1 {
		t.Errorf("got %q", got)
	}
}

func TestOnlyTheUsersNameOverridesAJobsBatch(t *testing.T) {
	b := newBatch(t, "jobs", `{"prompt": "a", "batch": "own"}`, "")
	b.Name = "night"
	for isNamed, want := range map[bool]string{false: "own []", true: `night [batch "own" is overridden by --batch "night"]`} {
		b.IsNamedByUser = isNamed
		for task, err := range b.tasks() {
			check(t, err)
			if got := fmt.Sprint(task.jobs[0].Batch, " ", task.entry.Warnings); got != want {
				t.Errorf("got %s, want %s", got, want)
			}
		}
	}
}
