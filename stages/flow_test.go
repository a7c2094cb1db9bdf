package stages

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
	"github.com/sluice/sluice/internal/wire/pace"
	"github.com/sluice/sluice/internal/wire/protocol"
)

// orphanBeats is the longest silence of an orchestrator that a worker bears.
const orphanBeats = int64(wire.OrchestratorSilence) - 1

// twoStages runs the stages "source" and "sink" in workers of their own, and acts as their orchestrator.
type twoStages struct {
	*testing.T
	conn    *nats.Conn
	sources []*Worker
	sink    *Worker
	output  *nats.Subscription
}

func startTwoStages(t *testing.T, sources int, source, sink Func) *twoStages {
	server := brokertest.Start(t, broker.Config{})
	start := func(name string, stage Stage) *Worker {
		conn := brokertest.Connect(t, server)
		w, err := Start(conn, Config{Transfer: "nats"}, Spec{Name: name, Stage: stage, Concurrency: 256})
		if err = errors.Join(err, conn.Flush()); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(w.Close)
		return w
	}
	p := &twoStages{T: t, conn: brokertest.Connect(t, server), sink: start("sink", sink)}
	for range sources {
		p.sources = append(p.sources, start("source", source))
	}
	var err error
	p.output, err = p.conn.SubscribeSync("sluice.internal.inbox.o")
	if err != nil {
		t.Fatal(err)
	}
	go func() {
		for t.Context().Err() == nil {
			_ = p.conn.Publish("sluice.internal.orchestrators", []byte(`{"inbox":"o"}`))
			select {
			case <-time.After(wire.BeatInterval):
			case <-t.Context().Done():
			}
		}
	}()
	return p
}

// begin starts a job with the given fields.
func (p *twoStages) begin(number int, fields string) {
	source := p.sources[number%len(p.sources)]
	_ = p.conn.Publish(source.prefix.Inbox(source.inbox), fmt.Appendf(nil,
		`{"v":1,"kind":"data","attempt":"o-%d","end":true,"task":{"job":{%s},`+
			`"route":[{"inbox":%q,"stage":"source"},{"inbox":%q,"stage":"sink"},{"inbox":"o"}]}}`,
		number, fields, source.inbox, p.sink.inbox))
}

func (p *twoStages) awaitEnd() {
	p.Helper()
	for {
		message, err := p.output.NextMsg(time.Minute)
		if err != nil {
			p.Fatal(err)
		}
		frame, err := protocol.DecodeFrame(message.Data)
		if err != nil || frame.Error != nil {
			p.Fatalf("got %.300s, %v", message.Data, err)
		}
		if frame.End {
			return
		}
	}
}

func (p *twoStages) eventually(what string, holds func() bool) {
	p.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			p.Fatalf("gave up waiting until %s", what)
		}
	}
}

// count counts the tasks of workers for which holds, which it calls with the task's lock held.
func count(holds func(*Task) bool, workers ...*Worker) (tasks int) {
	for _, w := range workers {
		w.mu.Lock()
		for _, task := range w.tasks {
			task.mu.Lock()
			if holds(task) {
				tasks++
			}
			task.mu.Unlock()
		}
		w.mu.Unlock()
	}
	return tasks
}

func TestInputsThatAreNotReadShareTheMemoryAndBlockNobody(t *testing.T) {
	const jobs = 120
	data := make([]byte, 5<<20)
	p := startTwoStages(t, 3, func(ctx context.Context, task *Task) error {
		return task.Send(ctx, Chunk{Data: data[:*task.Job().MaxTokens]})
	}, func(ctx context.Context, task *Task) (err error) {
		if task.Job().ID == "unread" {
			return untilCancelled(ctx, task)
		}
		for err == nil {
			_, err = task.Recv(ctx)
		}
		if errors.Is(err, io.EOF) {
			return nil
		}
		return err
	})
	for i := range jobs {
		// The short ones could end unread, and so leave their bytes with the receiver.
		p.begin(i, fmt.Sprintf(`"id":"unread","max_tokens":%d`, []int{len(data), 300_000}[i%2]))
	}
	p.eventually("every source has ended or waits for an ack", func() bool {
		return count(func(*Task) bool { return true }, p.sink) == jobs &&
			count(func(task *Task) bool { return task.waiters == 0 }, p.sources...) == 0
	})
	// A sender's word of the room is a moment old, so the limit is not exact.
	if held := p.sink.room.Add(0); held > 2*inputBytes+jobs*2*pace.MinPieceBytes {
		t.Errorf("%d bytes wait for the stage", held)
	}
	p.begin(jobs, `"id":"read","max_tokens":500000`)
	p.awaitEnd()
	p.sink.Close()
	if held := p.sink.room.Add(0); held != 0 {
		t.Errorf("%d bytes stay charged", held)
	}
}

func TestAHandoffMayComeBehindMegabytesOfChunks(t *testing.T) {
	p := startTwoStages(t, 1, func(ctx context.Context, task *Task) error {
		if err := task.Send(ctx, Chunk{Data: make([]byte, 3<<20)}); err != nil {
			return err
		}
		return task.Stream(ctx, func(w io.Writer) error { _, err := io.WriteString(w, "kv"); return err })
	}, func(ctx context.Context, task *Task) error {
		handoff, err := task.Handoff(ctx)
		if err == nil {
			_, err = io.ReadAll(handoff)
		}
		return err
	})
	p.begin(0, `"id":"j"`)
	p.awaitEnd()
}

func TestATaskKeepsOneCopyOfItsJob(t *testing.T) {
	const jobs, promptBytes = 20, 700_000
	sendThenWait := func(ctx context.Context, task *Task) error {
		return errors.Join(task.Send(ctx, Chunk{Data: []byte{1}, Meta: []byte("1")}), untilCancelled(ctx, task))
	}
	p := startTwoStages(t, 1, sendThenWait, sendThenWait)
	heapBytes := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // empties the pools
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heapBytes()
	for i := range jobs {
		p.begin(i, `"id":"j","tools":[],"prompt":"`+strings.Repeat("x", promptBytes)+`"`)
		p.eventually("the job is in both stages", func() bool {
			return count(func(task *Task) bool { return task.running.Load() }, p.sink) > i
		})
	}
	if copies := float64(heapBytes()-before) / jobs / promptBytes; copies > 2.7 {
		t.Errorf("two stages hold %.1f copies of each job", copies)
	}
}

func TestAnAnnouncementFollowsEachLongFrame(t *testing.T) {
	conn := brokertest.Connect(t, brokertest.Start(t, broker.Config{}))
	all, err := conn.SubscribeSync("sluice.internal.>")
	if err != nil {
		t.Fatal(err)
	}
	w, err := Start(conn, Config{}, Spec{Name: "a", Stage: Func(untilCancelled)})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	const receivers, frameBytes = 8, 700_000
	var group sync.WaitGroup
	for i := range receivers {
		group.Go(func() {
			inbox := fmt.Sprint("receiver", i)
			if window := w.windows.To(inbox); window.TryAcquire(frameBytes) {
				_ = w.publishPaced(window, frameBytes, inbox, &protocol.Frame{Output: Chunk{Data: make([]byte, frameBytes)}})
			}
		})
	}
	group.Wait()
	for frames, announced := 0, true; frames < receivers; {
		message, err := all.NextMsg(time.Minute)
		switch {
		case err != nil:
			t.Fatal(err)
		case message.Subject == w.prefix.Workers():
			announced = true
		case len(message.Data) >= frameBytes && !announced:
			t.Fatal("two long frames left in a row")
		case len(message.Data) >= frameBytes:
			frames, announced = frames+1, false
		}
	}
}

// A link that holds up the orchestrator's beats holds up the worker's own echoes too.
func TestAWorkerThatHearsNothingMissesNoOrchestrator(t *testing.T) {
	t.Parallel()
	server := brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
	var heldUp atomic.Int64
	conn := brokertest.ConnectLossy(t, server, func(subject string, _ []byte) bool {
		return strings.Contains(subject, ".echo.") && heldUp.Add(1) <= orphanBeats+3
	})
	dropped := make(chan int64, 1)
	w, err := Start(conn, Config{}, Spec{Name: "a", Stage: Func(func(ctx context.Context, task *Task) error {
		defer func() { dropped <- heldUp.Load() }()
		return untilCancelled(ctx, task)
	})})
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_ = conn.Publish(w.prefix.Inbox(w.inbox), []byte(`{"v":1,"kind":"data","attempt":"o-1",`+
		`"task":{"job":{},"route":[{"inbox":"w","stage":"a"},{"inbox":"o"}]}}`))
	select {
	case echoes := <-dropped:
		if echoes < 2*orphanBeats {
			t.Errorf("the job was dropped after %d beats, of which the first %d were held up", echoes, orphanBeats+3)
		}
	case <-time.After(time.Minute):
		t.Error("the job was never dropped")
	}
}

func TestTheCutsOfAChunkAddUpToIt(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		want := Chunk{Text: "text", Data: bytes.Repeat([]byte{1, 2, 3}, random.IntN(40))}
		tokens, withoutLogprob, width := random.IntN(9), random.IntN(9), random.IntN(5)
		for i := range tokens {
			want.Tokens = append(want.Tokens, int32(i))
			if i >= withoutLogprob {
				want.Logprobs = append(want.Logprobs, Logprob{Token: int32(i)})
			}
			if width > 0 {
				want.Hidden = append(want.Hidden, slices.Repeat([]float32{float32(i)}, width))
			}
		}
		got, sizeBytes := Chunk{Data: []byte{}}, 1+random.IntN(50)
		for rest := want; !rest.IsEmpty(); {
			var part Chunk
			part, rest = outputs.Cut(&rest, sizeBytes)
			if n := len(part.Logprobs); n > 0 && part.Logprobs[n-1].Token != part.Tokens[len(part.Tokens)-1] ||
				protocol.CheckHidden(&part) != nil || len(part.Data)+4*width*len(part.Hidden) > max(sizeBytes, 4*width) {
				t.Fatalf("seed %d: the part %+v", seed, part)
			}
			got.Text, got.Data = got.Text+part.Text, append(got.Data, part.Data...)
			got.Tokens, got.Logprobs = append(got.Tokens, part.Tokens...), append(got.Logprobs, part.Logprobs...)
			got.Hidden = append(got.Hidden, part.Hidden...)
		}
		if !reflect.DeepEqual(got, want) {
			t.Fatalf("seed %d: got %+v, want %+v", seed, got, want)
		}
	}
}
