package batches

import (
	"io"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

// The tests of package httpapi run batches, through OpenAI's own client.

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func TestASweepRemovesOnlyWhatNobodyNeeds(t *testing.T) {
	ctx, conn := t.Context(), brokertest.Connect(t, brokertest.Start(t, broker.Config{DataDir: t.TempDir()}))
	must(must(jetstream.New(conn)).CreateStream(ctx, jetstream.StreamConfig{Name: "sluice-queue"}))
	s := &sweeper{Service: &Service{store: store.New(conn, "")}}
	must(s.NewUpload(ctx, "me", 0))
	write := func() store.Content {
		w := s.store.Append(ctx, nil)
		must(io.WriteString(w, "text"))
		return must(w.Flush())
	}
	past := time.Now().Add(-2 * time.Hour)
	file := func(expires time.Time) *File {
		f := &File{ID: newFileID(past), Expires: expires, Content: write()}
		must(0, s.store.Put(ctx, fileKey("me", f.ID), f, 0))
		return f
	}
	fresh, expired, expiredInUse := file(time.Now().Add(time.Hour)), file(past), file(past)
	running := &Batch{ID: "running", Owner: "me", Created: past, Input: expiredInUse.Content, Progress: progress{Errors: write()}}
	ended := &Batch{ID: "ended", Owner: "me", Created: past, Input: expired.Content, Ended: past, Lifetime: time.Hour}
	for _, b := range []*Batch{running, ended} {
		must(0, s.store.Put(ctx, b.key(), b, 0))
	}
	orphan := write()
	if _, err := s.File(ctx, "me", expired.ID); FailureOf(err).Code != "not_found" {
		t.Errorf("an expired file gave %v", err)
	}
	expect := func(kept ...store.Content) {
		t.Helper()
		must(0, s.sweep(ctx))
		var want []string
		for _, content := range kept {
			want = append(want, content[0].Name)
		}
		slices.Sort(want)
		if got := slices.Sorted(maps.Keys(must(s.store.Segments(ctx)))); !slices.Equal(got, want) {
			t.Errorf("the segments are %v, want %v", got, want)
		}
	}
	s.config.Tick = time.Hour
	expect(fresh.Content, running.Input, running.Progress.Errors, orphan) // which may be an upload under way
	s.config.Tick = 0
	expect(fresh.Content, running.Input, running.Progress.Errors)
	if keys := must(s.store.Keys(ctx, ">")); !slices.Equal(keys, []string{running.key(), fileKey("me", fresh.ID)}) {
		t.Errorf("the records are %v", keys)
	}
}
