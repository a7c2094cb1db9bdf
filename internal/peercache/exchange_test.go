package peercache

import (
	"context"
	"errors"
	"io"
	"iter"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/sluice/sluice/internal/node/broker"
	"github.com/sluice/sluice/internal/node/broker/brokertest"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/transfer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const toyPageBytes, toyPages, toyTokens = 32 << 10, 64, 64 * 64

// toyCache serves toyPages of zeros to whoever sends a byte. Each of its conversations is one page, whose key it passes on.
type toyCache struct {
	onPage func(page int) error // may be nil
	served atomic.Int64
	isOff  atomic.Bool

	mu    sync.Mutex
	pages map[Key]bool
}

func (c *toyCache) Holds(key Key) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.pages[key]
}

func (c *toyCache) SharesPrefixes() bool { return !c.isOff.Load() }

func (c *toyCache) add(key Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pages[key] = true
}

func (c *toyCache) ServePrefix(peer io.ReadWriter) error {
	_, err := io.ReadFull(peer, []byte{0})
	if err == nil {
		c.served.Add(1)
	}
	for page := 0; page < toyPages && err == nil; page++ {
		if c.onPage != nil {
			if err := c.onPage(page); err != nil {
				return err
			}
		}
		_, err = peer.Write(make([]byte, toyPageBytes))
	}
	return err
}

func (c *toyCache) Conversations() iter.Seq2[[]Key, func(io.ReadWriter) error] {
	return func(yield func([]Key, func(io.ReadWriter) error) bool) {
		for i := range byte(100) {
			key := Key{i}
			give := func(peer io.ReadWriter) error { _, err := peer.Write(key[:]); return err }
			if c.Holds(key) && !yield([]Key{key}, give) {
				return
			}
		}
	}
}

func (c *toyCache) Inherit(_ context.Context, peer io.ReadWriter) error {
	var key Key
	_, err := io.ReadFull(peer, key[:])
	c.served.Add(1)
	c.add(key)
	return err
}

// toyPrompt takes perToken to compute each token that it has not fetched.
type toyPrompt struct {
	perToken time.Duration
	tokens   *atomic.Int64 // in its worker's cache
}

func newToyPrompt(perToken time.Duration) toyPrompt { return toyPrompt{perToken, new(atomic.Int64)} }

func (p toyPrompt) PageKeys() []Key { return []Key{{1}} }
func (p toyPrompt) Missing() int    { return toyTokens - int(p.tokens.Load()) }

func (p toyPrompt) Fetch(_ context.Context, peer io.ReadWriter, isFaster func(int64, time.Duration) bool) (tokens int, err error) {
	for left := toyPages; left > 0; left-- {
		if !isFaster(int64(left*toyPageBytes), time.Duration(left*64)*p.perToken) {
			return tokens, errors.New("it is too slow")
		}
		if left == toyPages {
			_, _ = peer.Write([]byte{0}) // the read tells
		}
		if _, err := io.CopyN(io.Discard, peer, toyPageBytes); err != nil {
			return tokens, err
		}
		tokens += 64
		p.tokens.Store(max(p.tokens.Load(), int64(tokens)))
	}
	return tokens, nil
}

type toyWorker struct {
	*Exchange
	*toyCache
}

func startToy(t *testing.T, conn *nats.Conn, name, kind string, onPage func(int) error) toyWorker {
	cache, transfers := &toyCache{pages: map[Key]bool{}, onPage: onPage}, transfer.New(conn, transfer.Config{NoSharedMemory: true})
	x, err := Start(conn, Config{
		Member: Member{Kind: kind, Inherits: true, Cache: func() Cache { return cache }},
		Inbox:  name, Replica: name, Transfers: transfers, Announce: func() {}, Log: slog.New(slog.DiscardHandler),
	})
	if err = errors.Join(err, conn.Flush()); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		x.Close()
		transfers.Close()
	})
	return toyWorker{x, cache}
}

func startServer(t *testing.T) *broker.Server {
	t.Parallel()
	return brokertest.Start(t, broker.Config{Listen: "127.0.0.1:0"})
}

func hintOf(label uint64, holders ...string) *protocol.PrefixHint {
	return &protocol.PrefixHint{Labels: protocol.Labels{label}, Ends: []int{1000}, Holders: holders}
}

func tokensOf(fetches []Fetch) (tokens []int) {
	for _, f := range fetches {
		tokens = append(tokens, f.Tokens)
	}
	return tokens
}

func TestTheSecondHolderStandsInForTheFirst(t *testing.T) {
	conn := brokertest.Connect(t, startServer(t))
	w, good, other := startToy(t, conn, "w", "a", nil), startToy(t, conn, "good", "a", nil), startToy(t, conn, "other", "b", nil)
	startToy(t, conn, "evicting", "a", func(page int) error {
		if page == 10 {
			return errors.New("it was evicted")
		}
		return nil
	})
	for i, c := range []struct {
		first string
		want  []int
	}{{"gone", []int{toyTokens}}, {"other", []int{toyTokens}}, {"evicting", []int{640, toyTokens}}, {"good", []int{toyTokens}}} {
		fetches := w.Fill(t.Context(), hintOf(uint64(i), c.first, "good"), newToyPrompt(time.Hour))
		if !slices.Equal(tokensOf(fetches), c.want) {
			t.Fatalf("after %s: %+v", c.first, fetches)
		}
		if last := fetches[len(fetches)-1]; last.Replica != "good" || last.HolderBusy <= 0 || last.SizeBytes < toyPages*toyPageBytes {
			t.Errorf("after %s: %+v", c.first, last)
		}
	}
	if good.served.Load() != 4 || other.served.Load() != 0 {
		t.Errorf("the holders served %d and %d times", good.served.Load(), other.served.Load())
	}
}

func TestAHolderThatDiesInMidFetchIsGivenUpAndLeftAlone(t *testing.T) {
	server := startServer(t)
	w, conn, prompt := startToy(t, brokertest.Connect(t, server), "w", "a", nil), brokertest.Connect(t, server), newToyPrompt(time.Hour)
	startToy(t, conn, "holder", "a", func(page int) error {
		if page == toyPages/2 {
			_ = conn.Flush()
			conn.Close()
		}
		return nil
	})
	if tokens := tokensOf(w.Fill(t.Context(), hintOf(1, "holder"), prompt)); len(tokens) != 1 || tokens[0] == 0 || tokens[0] > toyTokens/2 {
		t.Errorf("it kept %v tokens", tokens)
	}
	again := startToy(t, brokertest.Connect(t, server), "holder", "a", nil)
	if w.Fill(t.Context(), hintOf(2, "holder"), prompt); again.served.Load() != 0 {
		t.Error("it asked again at once")
	}
}

func TestASlowLinkIsUsedOnlyForWhatIsSlowerToCompute(t *testing.T) {
	server := startServer(t)
	// The link takes 0.5 ms for a token.
	w := startToy(t, brokertest.ConnectSlow(t, server, &brokertest.Link{DownBytesPerSecond: 1 << 20}), "w", "a", nil)
	holder := startToy(t, brokertest.Connect(t, server), "holder", "a", nil)
	fill := func(label uint64, perToken time.Duration) []int {
		return tokensOf(w.Fill(t.Context(), hintOf(label, "holder"), newToyPrompt(perToken)))
	}
	if tokens := fill(1, time.Microsecond); len(tokens) != 1 || tokens[0] == 0 || tokens[0] == toyTokens {
		t.Errorf("on a link that was not measured, it fetched %v tokens", tokens)
	}
	if tokens := fill(2, time.Microsecond); tokens != nil || holder.served.Load() != 1 {
		t.Errorf("on a link that is known to be slow, it fetched %v tokens", tokens)
	}
	if tokens := fill(3, time.Second); !slices.Equal(tokens, []int{toyTokens}) {
		t.Errorf("a slow worker fetched %v tokens", tokens)
	}
}

func TestJobsWithOnePrefixFetchItOnce(t *testing.T) {
	conn := brokertest.Connect(t, startServer(t))
	w, holder, prompt := startToy(t, conn, "w", "a", nil), startToy(t, conn, "holder", "a", nil), newToyPrompt(time.Hour)
	var jobs sync.WaitGroup
	for range 20 {
		jobs.Go(func() { w.Fill(t.Context(), hintOf(1, "holder"), prompt) })
	}
	jobs.Wait()
	if holder.served.Load() != 1 || prompt.Missing() != 0 {
		t.Errorf("%d fetches left %d tokens", holder.served.Load(), prompt.Missing())
	}
}

func TestAJobThatNeedsNoFetchWaitsForNone(t *testing.T) {
	conn, begun, resume := brokertest.Connect(t, startServer(t)), make(chan struct{}), make(chan struct{})
	w, long, short := startToy(t, conn, "w", "a", nil), newToyPrompt(time.Hour), newToyPrompt(time.Hour)
	startToy(t, conn, "holder", "a", func(page int) error {
		if page == 0 {
			close(begun)
			<-resume
		}
		return nil
	})
	w.Hold(t.Context(), hintOf(1), short.PageKeys()) // a system prompt
	short.tokens.Store(toyTokens - leastMissingBeyond/2)
	var job sync.WaitGroup
	job.Go(func() { w.Fill(t.Context(), hintOf(1, "holder"), long) })
	<-begun
	w.Fill(t.Context(), hintOf(1, "holder"), short)
	close(resume)
	if job.Wait(); long.Missing() != 0 {
		t.Error("the short job waited until the fetch had stalled")
	}
}

func TestAWorkerIsAnHeirOnlyWhileItsCacheShares(t *testing.T) {
	conn := brokertest.Connect(t, startServer(t))
	w := startToy(t, conn, "w", "a", nil)
	for _, isOff := range []bool{true, false} {
		w.isOff.Store(isOff)
		for tries := 0; ; tries++ {
			_, err := conn.Request(w.heirsSubject(), nil, time.Second) // one that meets the subscription's end gets no answer
			if isOff && errors.Is(err, nats.ErrNoResponders) || !isOff && err == nil {
				break
			} else if tries == 3000 {
				t.Fatalf("with the cache off: %v, an offer gives %v", isOff, err)
			}
			time.Sleep(10 * time.Millisecond)
		}
	}
}

func TestADrainingWorkerGivesEachConversationToOnePeerOfItsKind(t *testing.T) {
	const conversations = 40
	conn := brokertest.Connect(t, startServer(t))
	w, other := startToy(t, conn, "w", "a", nil), startToy(t, conn, "other", "b", nil)
	heirs := []toyWorker{startToy(t, conn, "one", "a", nil), startToy(t, conn, "two", "a", nil)}
	converse := func(i byte) {
		w.add(Key{i})
		w.Hold(t.Context(), hintOf(uint64(i)), []Key{{i}})
	}
	for i := range byte(conversations - 1) {
		converse(i)
	}
	w.add(Key{99}) // it has no label
	jobsDone := make(chan struct{})
	var draining sync.WaitGroup
	draining.Go(func() { w.Drain(t.Context(), jobsDone) })
	for heirs[0].served.Load()+heirs[1].served.Load() < conversations-1 && t.Context().Err() == nil {
		time.Sleep(time.Millisecond)
	}
	converse(conversations - 1) // the last job's
	close(jobsDone)
	draining.Wait()

	var labels protocol.Labels
	for _, heir := range heirs {
		added := heir.News().Added
		if len(added) == 0 || int(heir.served.Load()) != len(added) || !heir.Holds(Key{byte(added[0])}) {
			t.Errorf("an heir got %d conversations, and announces %v", heir.served.Load(), added)
		}
		labels = append(labels, added...)
	}
	if slices.Sort(labels); len(labels) != conversations || len(slices.Compact(labels)) != conversations || other.served.Load() != 0 {
		t.Errorf("the heirs announce %v, and a worker of another kind got %d", labels, other.served.Load())
	}
}
