//go:build integration && linux

package soak

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/zeebo/xxh3"
	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire/wait"
)

const (
	conversationGap   = 180 * time.Millisecond
	mostConversations = 200
	// tenantSize conversations in a row share a tenant, and so their prefixes.
	tenantSize  = 12
	requestTime = 2 * time.Second
)

// load is the fleet's users. Their connection passes no relay, but breaks when its broker node goes.
type load struct {
	report *report
	conn   *nats.Conn
	js     jetstream.JetStream
	client *client.Client

	mu     sync.Mutex
	queued map[string]*queuedJob // by id
}

type queuedJob struct {
	turn
	hash     uint64 // of the first result that was seen
	answered chan struct{}
}

func connect(t *testing.T, report *report) *load {
	var urls []string
	for i := range brokerNodes {
		urls = append(urls, "nats://"+clientAddress(i))
	}
	conn, err := nats.Connect(strings.Join(urls, ","), nats.MaxReconnects(-1), nats.ReconnectWait(100*time.Millisecond),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {})) // it would print each write that meets a dead node
	check(t, err)
	t.Cleanup(conn.Close)
	js, err := jetstream.New(conn)
	check(t, err)
	l := &load{report: report, conn: conn, js: js, client: client.New(conn, ""), queued: map[string]*queuedJob{}}
	_, err = conn.Subscribe("sluice.results.*", func(message *nats.Msg) { l.see(message.Data) })
	check(t, err)
	return l
}

// start begins conversations at a steady rate, three in five through the queue. finish waits for the turns that are under way.
func (l *load) start(conversations []conversation) (finish func()) {
	talking, stopTalking := context.WithCancel(context.Background())
	waiting, stopWaiting := context.WithCancel(context.Background())
	var users errgroup.Group
	users.SetLimit(mostConversations)
	users.Go(func() error {
		for n := 0; wait.Sleep(talking, conversationGap) == nil; n++ {
			users.TryGo(func() error {
				for i, turn := range conversations[n%len(conversations)] {
					turn.job.ID, turn.job.User = fmt.Sprint("c", n, "-", i), fmt.Sprint(n/tenantSize)
					turn.job.Model = []string{Apart, Together}[n/tenantSize%2]
					switch {
					case talking.Err() != nil:
					case n%5 < 2:
						l.stream(waiting, turn)
					default:
						l.enqueue(waiting, turn)
					}
				}
				return nil
			})
		}
		return nil
	})
	return func() {
		stopTalking()
		defer time.AfterFunc(patience, stopWaiting).Stop()
		_ = users.Wait() // they report their own failures
	}
}

// stream runs a direct job. That may fail with its orchestrator or its connection, but it must end, and never with a wrong answer.
func (l *load) stream(ctx context.Context, turn turn) {
	var text string
	got, err := l.client.Stream(ctx, turn.job, func(delta client.Delta) error {
		text += delta.Text
		return nil
	})
	failure, isFailure := errors.AsType[*client.Error](err)
	switch {
	case !strings.HasPrefix(turn.want.Text, text) || err == nil && text != turn.want.Text:
		l.report.fail("a stream repeated, lost or changed text", "%s: %q, want %q", turn.job.ID, text, turn.want.Text)
	case err == nil:
		l.judge(turn, got, "direct")
	case ctx.Err() != nil:
		l.report.fail("a direct job does not end", "%s", turn.job.ID)
	case isFailure && failure.Retryable:
		l.report.count(directEnds, failure.Code)
	case errors.Is(err, client.ErrNoPipeline):
		l.report.count(directEnds, "no orchestrator")
	default:
		l.report.fail("a direct job failed for good", "%s: %v", turn.job.ID, err)
	}
}

// enqueue sends a job until it is acknowledged, and never after that. It returns when the job has a result.
func (l *load) enqueue(ctx context.Context, turn turn) {
	j := &queuedJob{turn: turn, answered: make(chan struct{})}
	l.mu.Lock()
	l.queued[turn.job.ID] = j
	l.mu.Unlock()
	body, _ := json.Marshal(turn.job) // script has done the same
	if err := wait.Retry(ctx, func() bool {
		ctx, cancel := context.WithTimeout(ctx, requestTime)
		defer cancel()
		_, err := l.js.Publish(ctx, "sluice.queue", body)
		return err == nil
	}); err != nil {
		l.report.fail("the queue does not take a job", "%s", turn.job.ID)
		return
	}
	for last := ""; ; {
		select {
		case <-j.answered:
			return
		case <-ctx.Done():
			l.report.fail("an acknowledged job has no result", "%s: %s", turn.job.ID, last)
			return
		case <-time.After(requestTime): // an announcement may be lost
			last, _ = l.lookUp(turn.job.ID)
		}
	}
}

// lookUp asks for a job's result, as its sender would.
func (l *load) lookUp(id string) (reply string, isResult bool) {
	message, err := l.conn.Request("sluice.result", fmt.Appendf(nil, `{"id":%q}`, id), requestTime)
	if err != nil {
		return err.Error(), false
	}
	return string(message.Data), l.see(message.Data)
}

// see takes an announcement or a reply. The first result of a job must be right, and every later one the same, byte for byte.
func (l *load) see(body []byte) (isResult bool) {
	var got client.Result
	if json.Unmarshal(body, &got) != nil || got.Queue == nil {
		return false
	}
	hash := xxh3.HashString(strings.Replace(string(body), `,"rerun":true`, "", 1)) // said while an orchestrator knows no workers
	l.mu.Lock()
	defer l.mu.Unlock()
	switch j := l.queued[got.ID]; {
	case j == nil:
		l.report.fail("a result belongs to no job", "%.300s", body)
	case !isClosed(j.answered):
		j.hash = hash
		close(j.answered)
		l.judge(j.turn, got, "queued")
	case hash != j.hash:
		l.report.fail("a job has two results", "%s: the second is %.300s", got.ID, body)
	}
	return true
}

func (l *load) judge(turn turn, got client.Result, way string) {
	if got.Error != nil {
		l.report.fail("an acknowledged job failed", "%s: %v", got.ID, got.Error)
		return
	}
	if !turn.isAnsweredBy(got) {
		body, _ := json.Marshal(got) // it came as JSON
		l.report.fail("an answer differs from the undisturbed one", "want the tokens %v, got %s", turn.want.Tokens, body)
		return
	}
	l.report.countAnswer(way)
	had := map[string]bool{
		"a retry": got.Stats.E2E.Retries > 0, "a cached prefix": got.Usage.CachedTokens > 0,
		"a prefix from a peer": got.Stats.E2E.FetchedTokens > 0,
	}
	for _, edge := range got.Stats.Edges {
		if edge.FromLayers != "" {
			had["hops by "+edge.Transport] = true
		} else if edge.FromStage == 0 && edge.ToStage == 1 {
			had["a hand-off by "+edge.Transport] = true
		}
	}
	had["experts read from disk"] = got.Stats.Experts != nil && got.Stats.Experts.Misses > 0
	for name, isSo := range had {
		if isSo {
			l.report.count(paths, name)
		}
	}
}

// checkStored reads every result once more, and demands that each was written once.
func (l *load) checkStored() {
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	var reading errgroup.Group
	reading.SetLimit(8)
	for id, j := range l.queued { // no more are added
		reading.Go(func() error {
			var reply string
			if isClosed(j.answered) && wait.Retry(ctx, func() (isResult bool) { reply, isResult = l.lookUp(id); return isResult }) != nil {
				l.report.fail("a result is gone", "%s: %s", id, reply)
			}
			return nil
		})
	}
	_ = reading.Wait() // they report their own failures
	l.report.eventually("the writes of results differ from the jobs", func(ctx context.Context) error {
		stream, err := l.js.Stream(ctx, "KV_sluice-results")
		if err == nil && stream.CachedInfo().State.LastSeq != uint64(len(l.queued)) {
			return fmt.Errorf("%d for %d", stream.CachedInfo().State.LastSeq, len(l.queued))
		}
		return err
	})
}
