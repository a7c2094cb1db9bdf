package engine

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/handoff"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

// converse runs the two ends of a dialogue, and returns the second one's error.
func converse(holder, fetcher func(io.ReadWriter) error) error {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		defer far.Close()
		_ = holder(far) // the fetcher sees what matters of it
	}()
	defer func() { <-done }()
	defer near.Close()
	return fetcher(near)
}

// trial is one prompt that is fetched from a holder as far as possible, and then answered.
type trial struct {
	tenant string
	// onRead may end the link, or change the engines, once so many bytes have come.
	onRead   func(readBytes int) error
	isFaster func(int64, time.Duration) bool

	io.ReadWriter
	readBytes, fetched, cached int
	err                        error
	logits                     []float32
}

func (r *trial) Read(p []byte) (int, error) {
	if r.onRead != nil {
		if err := r.onRead(r.readBytes); err != nil {
			return 0, err
		}
	}
	n, err := r.ReadWriter.Read(p[:min(len(p), 1000)])
	r.readBytes += n
	return n, err
}

func (r *trial) run(t *testing.T, holder, e *Engine, tokens []int32) *trial {
	if r.isFaster == nil {
		r.isFaster = func(int64, time.Duration) bool { return true }
	}
	s := e.NewSequenceFor(rank.Owner{Tenant: r.tenant})
	defer s.Release()
	s.OnPrompt(func(p *Prompt) {
		r.err = converse(holder.ServePrefix, func(peer io.ReadWriter) (err error) {
			r.ReadWriter = peer
			r.fetched, err = p.Fetch(t.Context(), r, r.isFaster)
			return err
		})
	})
	r.logits = generate(t, s, tokens, 3)
	r.cached = s.CachedTokens()
	return r
}

func (r *trial) want(t *testing.T, fetched, cached int, logits []float32) {
	t.Helper()
	if r.fetched != fetched || r.cached != cached || !slices.Equal(r.logits, logits) {
		t.Errorf("%d tokens were fetched and %d cached (%v), want %d and %d; same logits: %v", r.fetched, r.cached, r.err, fetched,
			cached, slices.Equal(r.logits, logits))
	}
}

// sharedKinds has a model of each kind of KV, and the position from which its prompt of 200 tokens is resumed.
func sharedKinds(t *testing.T, test func(t *testing.T, start func(Config) *Engine, resumed int)) {
	for _, c := range []struct {
		family  string
		kvType  kernels.KVType
		resumed int
	}{
		{"glm4moe", kernels.KVF16, 199}, {"glm4moe", kernels.KVQ8, 199}, {"qwen3_5_moe", kernels.KVF16, 192}, {"gemma4_moe", kernels.KVQ8, 192},
	} {
		t.Run(c.family+" "+c.kvType.String(), func(t *testing.T) {
			t.Parallel()
			path, _, _ := testmodel.Family(t, c.family)
			test(t, func(config Config) *Engine {
				config.Threads, config.KVType = 1, c.kvType
				return open(t, path, config)
			}, c.resumed)
		})
	}
}

// answered returns the prompt of a turn that follows a greedy answer, and the last position that the answer has computed.
func answered(prompt []int32, logits []float32) (next []int32, computed int) {
	next = slices.Clone(prompt)
	for row := range slices.Chunk(logits, len(logits)/3) {
		next = append(next, best(row))
	}
	return append(next, randomTokens(9, 20)...), len(prompt) + 2
}

func TestAFetchedPrefixGivesTheSameBitsAndCanBeFetchedAgain(t *testing.T) {
	sharedKinds(t, func(t *testing.T, start func(Config) *Engine, resumed int) {
		holder, second, prompt := start(Config{}), start(Config{}), randomTokens(1, 200)
		want := generateAlone(t, holder, prompt, 3)
		(&trial{tenant: "other"}).run(t, holder, start(Config{}), prompt).want(t, 0, 0, want)
		new(trial).run(t, holder, second, prompt).want(t, resumed, resumed, want)
		narrow := start(Config{IsUnattended: true})
		new(trial).run(t, second, narrow, prompt).want(t, resumed, resumed, want)
		new(trial).run(t, narrow, start(Config{}), prompt).want(t, resumed, resumed, want)

		next, computed := answered(prompt, want)
		want = generateAlone(t, start(Config{Prefix: noPrefixes()}), next, 3)
		whole := new(trial).run(t, holder, start(Config{}), next)
		whole.want(t, computed, computed, want)
		new(trial).run(t, holder, start(Config{IsUnattended: true}), next).want(t, computed, computed, want) // its last page is narrow

		partial := start(Config{})
		generateAlone(t, partial, slices.Concat(prompt[:130], randomTokens(2, 10)), 1)
		rest := new(trial).run(t, holder, partial, next)
		rest.want(t, computed-128, computed, want)
		if saved := whole.readBytes - rest.readBytes; saved < 2*holder.pager.Pool.PageBytes {
			t.Errorf("two pages that were there already save %d bytes", saved)
		}
	})
}

func TestAFetchThatBreaksKeepsTheWholePagesThatCame(t *testing.T) {
	sharedKinds(t, func(t *testing.T, start func(Config) *Engine, resumed int) {
		holder, e, prompt := start(Config{}), start(Config{}), randomTokens(1, 200)
		want, pageBytes := generateAlone(t, holder, prompt, 3), holder.pager.Pool.PageBytes
		clearCache := func(e *Engine) {
			e.mu.Lock()
			defer e.mu.Unlock()
			e.pager.Prefixes.Clear()
		}
		wholeBytes := new(trial).run(t, holder, e, prompt).readBytes
		for _, atBytes := range []int{0, pageBytes / 2, 5 * pageBytes / 2, wholeBytes - 1} {
			kept := min(atBytes/pageBytes, 3) * kv.PagePositions
			if holder.pager.HasState() {
				kept = 0
			}
			clearCache(e)
			cut := &trial{onRead: func(readBytes int) error {
				if readBytes >= atBytes {
					return io.ErrClosedPipe
				}
				return nil
			}}
			if cut.run(t, holder, e, prompt).want(t, kept, kept, want); cut.err == nil {
				t.Errorf("a link that ends after %d bytes gives no error", atBytes)
			}
		}

		clearCache(e)
		evicted := &trial{onRead: func(readBytes int) error {
			if readBytes > 3*pageBytes/2 {
				clearCache(holder)
			}
			return nil
		}}
		evicted.run(t, holder, e, prompt)
		if evicted.err == nil || evicted.cached >= resumed || !slices.Equal(evicted.logits, want) {
			t.Errorf("after the holder's eviction, %d tokens were cached (%v)", evicted.cached, evicted.err)
		}
	})
}

func TestAFetchEndsWhenComputingIsFaster(t *testing.T) {
	path, prompt := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 200)
	holder := open(t, path, Config{})
	want, pageBytes := generateAlone(t, holder, prompt, 3), int64(holder.pager.Pool.PageBytes)
	perToken := holder.prefillSpeed.perToken()
	never := &trial{isFaster: func(sizeBytes int64, compute time.Duration) bool {
		if sizeBytes != 4*pageBytes || compute != 199*perToken || compute == 0 {
			t.Errorf("%d bytes are compared with %v", sizeBytes, compute)
		}
		return false
	}}
	if never.run(t, holder, open(t, path, Config{}), prompt).want(t, 0, 0, want); never.readBytes > 100 {
		t.Errorf("%d bytes came", never.readBytes)
	}
	twoPages := &trial{isFaster: func(sizeBytes int64, _ time.Duration) bool { return sizeBytes >= 2*pageBytes }}
	twoPages.run(t, holder, open(t, path, Config{}), prompt).want(t, 128, 128, want)
}

func TestAHolderServesFromItsDisk(t *testing.T) {
	sharedKinds(t, func(t *testing.T, start func(Config) *Engine, _ int) {
		config, prompt := Config{Prefix: PrefixOptions{DiskBytes: 64 << 20, Dir: t.TempDir()}}, randomTokens(1, 200)
		before := start(config)
		want := generateAlone(t, before, prompt, 3)
		if err := before.Close(); err != nil {
			t.Fatal(err)
		}
		holder := start(config)
		new(trial).run(t, holder, start(Config{}), prompt).want(t, 192, 192, want)
		if keys := pageKeys(holder.rootFor(rank.Owner{}), prompt); !holder.Holds(keys[2]) || before.pager.Prefixes.Page(keys[2]) != nil {
			t.Error("a page on disk does not count as held")
		}
	})
}

func TestKVThatIsNeverReusedIsNeverFetched(t *testing.T) {
	path, prompt := testmodel.GGUF(t, "moe", "q8_0"), randomTokens(1, 200)
	exact := open(t, path, Config{})
	want := generateAlone(t, exact, prompt, 3)
	edited := open(t, path, Config{})
	s := edited.NewSequence()
	defer s.Release()
	if err := s.makePrivate(t.Context()); err != nil {
		t.Fatal(err)
	}
	generate(t, s, prompt, 1)
	new(trial).run(t, edited, open(t, path, Config{}), prompt).want(t, 0, 0, want)
	for name, config := range map[string]Config{
		"lossy": {Experts: experts.Options{OnMiss: experts.OnMissSkip}}, "off": {Prefix: noPrefixes()},
	} {
		other := open(t, path, config)
		if r := new(trial).run(t, exact, other, prompt); r.ReadWriter != nil || r.cached != 0 {
			t.Errorf("%s: it asked a peer", name)
		}
		new(trial).run(t, other, open(t, path, Config{}), prompt).want(t, 0, 0, want)
	}
	quantized := open(t, path, Config{KVType: kernels.KVQ8})
	if r := new(trial).run(t, exact, quantized, prompt); r.err == nil || r.cached != 0 {
		t.Errorf("another KV type took %d tokens", r.cached)
	}
}

func TestAFetchTakesNoPagesFromABetterSequence(t *testing.T) {
	path, prompt := testmodel.GGUF(t, "dense", "q8_0"), randomTokens(1, 200)
	holder := open(t, path, Config{})
	want := generateAlone(t, holder, prompt, 3)
	e := open(t, path, withPages(t, path, Config{Prefix: PrefixOptions{IdleBytes: 1 << 20}}, 4))
	// The intruder needs all pages in the middle of the fetch.
	hasIntruded := false
	r := &trial{onRead: func(readBytes int) error {
		if readBytes > 3*e.pager.Pool.PageBytes/2 && !hasIntruded {
			hasIntruded = true
			s := e.NewSequenceFor(rank.Owner{Priority: -1})
			defer s.Release()
			generate(t, s, randomTokens(2, 250), 1)
		}
		return nil
	}}
	if r.run(t, holder, e, prompt).want(t, 0, 64, want); r.err == nil {
		t.Error("a fetch without pages gives no error")
	}
}

func TestAnHeirResumesAConversationWhereItsHolderWould(t *testing.T) {
	sharedKinds(t, func(t *testing.T, start func(Config) *Engine, _ int) {
		holder, heir, prompt := start(Config{}), start(Config{}), randomTokens(1, 200)
		want, conversations := generateAlone(t, holder, prompt, 3), 0
		for range 2 { // the second time, it has all
			for keys, give := range holder.Conversations() {
				conversations++
				err := converse(give, func(peer io.ReadWriter) error { return heir.Inherit(t.Context(), peer) })
				if err != nil || len(keys) != 4 || !heir.Holds(keys[3]) {
					t.Errorf("a conversation of %d pages: %v", len(keys), err)
				}
			}
		}
		next, computed := answered(prompt, want)
		if !slices.Equal(wantCached(t, heir, next, computed), wantCached(t, holder, next, computed)) ||
			!slices.Equal(wantCached(t, heir, prompt, 192), want[:len(want)/3]) || conversations != 2 {
			t.Errorf("the heir of %d conversations has other logits", conversations)
		}
	})
}

func TestAnHeirKeepsTheFreshestOfBothCaches(t *testing.T) {
	for _, family := range []string{"glm4moe", "qwen3_5_moe"} {
		t.Run(family, func(t *testing.T) {
			t.Parallel()
			path, _, _ := testmodel.Family(t, family)
			// Each engine has six conversations of equal length, of which the last is the freshest.
			start := func(seed int) (e *Engine, keys []PageKey) {
				e = open(t, path, Config{Threads: 1})
				for i := range 6 {
					prompt := randomTokens(uint64(seed+i), 70)
					generateAlone(t, e, prompt, 1)
					keys = append(keys, pageKeys(e.rootFor(rank.Owner{}), prompt)[0])
				}
				return e, keys
			}
			holder, passed := start(10)
			heir, own := start(20)
			heir.mu.Lock()
			heir.pager.Idle.Most = heir.pager.Prefixes.Idle()
			heir.mu.Unlock()
			declined := 0
			for _, give := range holder.Conversations() {
				if converse(give, func(peer io.ReadWriter) error { return heir.Inherit(t.Context(), peer) }) != nil {
					declined++
				}
			}
			if !heir.Holds(own[5]) || !heir.Holds(own[4]) || !heir.Holds(passed[5]) || !heir.Holds(passed[4]) {
				t.Error("a fresh conversation was lost")
			}
			if heir.Holds(own[0]) || heir.Holds(passed[0]) || declined == 0 {
				t.Errorf("a stale conversation was kept, and %d were declined", declined)
			}
		})
	}
}

// FuzzPeer gives any bytes to each end of the dialogue.
func FuzzPeer(f *testing.F) {
	e, prompt := open(f, testmodel.GGUF(f, "dense", "q8_0"), Config{Threads: 1, Context: 256}), randomTokens(1, 70)
	generateAlone(f, e, prompt, 1)
	var want, stock bytes.Buffer
	_ = e.prefixCodec().WriteWant(&want, handoff.Want{Root: e.rootFor(rank.Owner{}), Symbols: prompt, End: 70})
	want.Write(make([]byte, 4))
	type ends struct {
		io.Reader
		io.Writer
	}
	if err := e.ServePrefix(ends{bytes.NewReader(want.Bytes()), &stock}); err != nil {
		f.Fatal(err)
	}
	f.Add(want.Bytes())
	other := bytes.Clone(want.Bytes()[:want.Len()-4])
	other[24]++ // the root
	f.Add(slices.Concat([]byte{1}, make([]byte, 8), other, stock.Bytes()))
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = e.ServePrefix(ends{bytes.NewReader(data), io.Discard})
		_ = e.Inherit(t.Context(), ends{bytes.NewReader(data), io.Discard})
		if s := e.Snapshot(); s.Sequences != 0 || s.KVBytes != 0 {
			t.Errorf("%d sequences and %d bytes of KV are left", s.Sequences, s.KVBytes)
		}
	})
}
