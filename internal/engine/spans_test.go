package engine

import (
	"bytes"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/rank"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// pictured is a prompt with spans. It records which were fetched.
type pictured struct {
	tokens []int32
	spans  []Span
	rows   [][]float32

	mu      sync.Mutex
	fetched []int
}

func newPictured(t testing.TB) *pictured {
	tokens, spans, _ := testmodel.WithSpans(t, "llama3")
	p := &pictured{tokens: tokens}
	for i, s := range spans {
		p.spans = append(p.spans, Span{model.Span{Start: s.Start, Rows: s.Rows, GridCols: s.GridCols}, [32]byte{byte(i)}})
		p.rows = append(p.rows, s.Values)
	}
	return p
}

// withOther changes the last row of a span, and so its hash.
func (p *pictured) withOther(span int, change byte) *pictured {
	p.spans[span].Hash[31] = change
	p.rows[span][len(p.rows[span])-1] += float32(change)
	return p
}

func (p *pictured) source(_ context.Context, span int) ([]float32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.fetched = append(p.fetched, span)
	return p.rows[span], nil
}

func (p *pictured) wantFetched(t *testing.T, want ...int) {
	t.Helper()
	if !slices.Equal(p.fetched, want) {
		t.Errorf("fetched spans %v, want %v", p.fetched, want)
	}
	p.fetched = nil
}

func (p *pictured) start(t testing.TB, e *Engine, owner rank.Owner) *Sequence {
	s := e.NewSequenceFor(owner)
	if err := s.SetSpans(p.spans); err != nil {
		t.Error(err)
	}
	s.SetRowSource(p.source)
	return s
}

func (p *pictured) generate(t testing.TB, e *Engine, more ...int32) []float32 {
	s := p.start(t, e, rank.Owner{})
	defer s.Release()
	return generate(t, s, slices.Concat(p.tokens, more), 4)
}

// eachWithSpans runs a test for plain rows, for M-RoPE with a recurrent state, and for bidirectional attention.
func eachWithSpans(t *testing.T, test func(t *testing.T, path string, cold *Engine)) {
	for _, name := range []string{"llama3", "qwen3_5_moe", "gemma4_moe"} {
		t.Run(name, func(t *testing.T) {
			path := familyPath(t, name)
			test(t, path, open(t, path, Config{Threads: 1, Prefix: noPrefixes()}))
		})
	}
}

// spanError returns the largest error in the logits of the family's prompt with spans.
func spanError(t *testing.T, e *Engine, family string, p *pictured) (worst float64) {
	_, _, want := testmodel.WithSpans(t, family)
	s := p.start(t, e, rank.Owner{})
	defer s.Release()
	_, err := s.Score(t.Context(), p.tokens, 0, func(i int, logits []float32) {
		if i%testmodel.SpanLogitsEvery == 0 {
			worst, want = max(worst, relativeError(logits, want[0])), want[1:]
		}
	})
	if err != nil || len(want) > 0 {
		t.Fatalf("%d positions were not scored: %v", len(want), err)
	}
	return worst
}

func TestSpansMatchTransformers(t *testing.T) {
	for family, breakFeature := range map[string]func(*Engine, *pictured){
		"llama3":      func(_ *Engine, p *pictured) { p.spans = nil },
		"qwen3_5_moe": func(_ *Engine, p *pictured) { p.spans[0].GridCols = 2 }, // transposed, which leaves later positions alone
		"gemma4_moe":  func(e *Engine, _ *pictured) { e.model.IsBidirectional = false },
	} {
		e, p := open(t, familyPath(t, family), Config{Threads: 1, Prefix: noPrefixes()}), newPictured(t)
		if got := spanError(t, e, family, p); !(got < 0.01) {
			t.Errorf("%s: the error is %.4f", family, got)
		}
		breakFeature(e, p)
		if got := spanError(t, e, family, p); got < 0.025 {
			t.Errorf("%s: the error is only %.4f without its feature", family, got)
		}
	}
}

func TestOnlySpansThatAreNotCachedAreFetched(t *testing.T) {
	eachWithSpans(t, func(t *testing.T, path string, cold *Engine) {
		e, question := open(t, path, Config{Threads: 1}), randomTokens(1, 20)
		check := func(p *pictured, more []int32, fetched ...int) {
			t.Helper()
			got := p.generate(t, e, more...)
			p.wantFetched(t, fetched...)
			if !slices.Equal(got, p.generate(t, cold, more...)) {
				t.Error("the logits differ from those without a prefix cache")
			}
		}
		tail := randomTokens(2, 60)
		check(newPictured(t), tail, 0, 1, 2)
		check(newPictured(t), slices.Concat(tail[:50], question))
		check(newPictured(t).withOther(1, 1), nil, 0, 1, 2) // the first page has only two rows of that span
		// A model with a state starts again, and saves one at the branch, inside the second span. The next prompt goes on from there.
		if e.pager.HasState() {
			check(newPictured(t).withOther(2, 1), nil, 0, 1, 2)
		}
		check(newPictured(t).withOther(2, 2), nil, 1, 2)
	})
}

func TestPicturesAreToldApartOnDisk(t *testing.T) {
	path := familyPath(t, "llama3")
	config := Config{Threads: 1, Prefix: PrefixOptions{IdleBytes: 1, DiskBytes: 64 << 20, Dir: t.TempDir()}}
	restart := func(p *pictured, fetched ...int) []float32 {
		e := open(t, path, config)
		defer e.Close()
		defer p.wantFetched(t, fetched...)
		return p.generate(t, e)
	}
	if !slices.Equal(restart(newPictured(t), 0, 1, 2), restart(newPictured(t), 2)) {
		t.Error("restored pages give other logits")
	}
	restart(newPictured(t).withOther(0, 1), 0, 1, 2)
}

func TestAPictureLargerThanASplitModelsChunkIsComputedWhole(t *testing.T) {
	path, config := familyPath(t, "gemma4_moe"), Config{Threads: 1}
	rows := newPictured(t).rows[1]
	p := &pictured{
		tokens: randomTokens(1, 320), spans: []Span{{Span: model.Span{Start: 30, Rows: 280, GridCols: 20}}},
		rows: [][]float32{slices.Concat(rows, rows[:100*64])},
	}
	split := openRing(t, path, withLayers(t, config, "1/2"), withLayers(t, config, "2/2")).engines[0]
	if split.chunkRows >= 280 || !slices.Equal(p.generate(t, split), p.generate(t, open(t, path, config))) {
		t.Errorf("the logits differ, or a chunk of %d is large enough", split.chunkRows)
	}
}

func TestAPredictionHeadChangesNoLogitAfterAPicture(t *testing.T) {
	path, p := testmodel.Counting(t, "qwen3_5_head", testmodel.ReadsToken), newPictured(t)
	answer := func(e *Engine) ([]float32, Usage) {
		s := p.start(t, e, rank.Owner{})
		defer s.Release()
		generate(t, s, p.tokens, 1)
		g := &greedy{left: tokensPerCall}
		usage, err := s.Decode(t.Context(), 7, g)
		if err != nil {
			t.Fatal(err)
		}
		return g.logits, usage
	}
	want, _ := answer(open(t, path, Config{Threads: 1, IsSpeculationOff: true}))
	if got, usage := answer(withCheapHead(open(t, path, Config{Threads: 1}))); !slices.Equal(got, want) || usage.AcceptedTokens == 0 {
		t.Errorf("the logits differ, or %d drafts were accepted", usage.AcceptedTokens)
	}
}

func TestSpansKeepTheirBitsInACrowd(t *testing.T) {
	eachWithSpans(t, func(t *testing.T, path string, cold *Engine) {
		config := Config{Threads: 2, PrefillChunk: 37, MaxBatch: 3}
		if cold.model.IsBidirectional {
			config.PrefillChunk = 190
		}
		tight := withPages(t, path, config, 8)
		tight.MemoryBytes += cold.pager.Bytes(3 * cold.pager.Pool.StatePages)
		split := openRing(t, path, withLayers(t, tight, "1/2"), withLayers(t, config, "2/2"))
		defer split.wantMirrored(t)
		script := randomTokens(3, 60)
		answer := func(e *Engine, client int, owner rank.Owner) []float32 {
			p := newPictured(t).withOther(client%3, byte(client/2))
			s := p.start(t, e, owner)
			defer s.Release()
			o := oracle{random: rand.New(rand.NewPCG(uint64(client), 0)), wrongShare: 0.2, stopShare: 0.05}
			logits, _, err := follow(t.Context(), s, p.tokens, script, o)
			if err != nil {
				t.Error(err)
			}
			return logits
		}
		var want [][]float32
		for client := range 6 {
			want = append(want, answer(cold, client, rank.Owner{}))
		}
		for name, e := range map[string]*Engine{"whole": open(t, path, config), "preempted": open(t, path, tight), "split": split.engines[0]} {
			withFreeRows(e)
			var group sync.WaitGroup
			for client := range 12 {
				group.Go(func() {
					if !slices.Equal(answer(e, client%6, rank.Owner{Priority: -client % 3, Queued: client%4 == 3}), want[client%6]) {
						t.Errorf("%s: client %d has other logits than alone", name, client)
					}
				})
			}
			group.Wait()
		}
	})
}

func TestHandoffCarriesSpansAndLostKVNeedsTheirRows(t *testing.T) {
	eachWithSpans(t, func(t *testing.T, path string, cold *Engine) {
		p := newPictured(t)
		want := p.generate(t, cold, 7)
		sender := p.start(t, cold, rank.Owner{})
		defer sender.Release()
		generate(t, sender, p.tokens, 1)
		var out bytes.Buffer
		if err := sender.Export(t.Context(), &out, len(p.tokens)); err != nil || int64(out.Len()) != sender.ExportBytes(len(p.tokens)) {
			t.Fatalf("exported %d bytes: %v", out.Len(), err)
		}
		e := open(t, path, withPages(t, path, Config{Threads: 1, PrefillChunk: 200, Prefix: noPrefixes()}, 5))
		receive := func(isPreempted bool, source RowSource) *Sequence {
			s := e.NewSequence()
			if err := s.Import(t.Context(), bytes.NewReader(out.Bytes())); err != nil || !slices.Equal(s.Spans(), p.spans) {
				t.Fatalf("imported spans %v: %v", s.Spans(), err)
			}
			s.SetRowSource(source)
			if isPreempted {
				urgent := e.NewSequenceFor(rank.Owner{Priority: -1})
				generate(t, urgent, randomTokens(1, 300), 1)
				urgent.Release()
			}
			return s
		}
		p.fetched = nil
		for isPreempted, fetched := range map[bool][]int{false: nil, true: {0, 1, 2}} {
			s := receive(isPreempted, p.source)
			if !slices.Equal(generate(t, s, []int32{7}, 4), want) {
				t.Errorf("the logits differ (preempted: %v)", isPreempted)
			}
			s.Release()
			p.wantFetched(t, fetched...)
		}
		s := receive(true, nil)
		defer s.Release()
		if _, err := s.Extend(t.Context(), []int32{7}, noMore); !errors.Is(err, ErrNoRowSource) {
			t.Errorf("without a source: %v", err)
		}
	})
}

func noMore([]float32) (int32, bool) { return 0, false }

func TestOthersGoOnWhileRowsAreFetchedAndDuplicatesFetchNothing(t *testing.T) {
	e, p := open(t, familyPath(t, "llama3"), Config{Threads: 1}), newPictured(t)
	asked, encoded := make(chan struct{}, len(p.spans)), make(chan struct{})
	first, second := p.start(t, e, rank.Owner{}), p.start(t, e, rank.Owner{})
	defer first.Release()
	defer second.Release()
	first.SetRowSource(func(ctx context.Context, span int) ([]float32, error) {
		asked <- struct{}{}
		<-encoded
		return p.source(ctx, span)
	})
	var group sync.WaitGroup
	group.Go(func() {
		if usage, err := first.Extend(t.Context(), p.tokens, noMore); err != nil || usage.RowWait <= 0 || usage.BatchWait < 0 {
			t.Errorf("usage is %+v: %v", usage, err)
		}
	})
	<-asked
	group.Go(func() { generate(t, second, p.tokens, 1) })
	eventually(t, "the duplicate has no call", e, func() bool { return second.ticket.Call() != nil })
	generateAlone(t, e, randomTokens(1, 700), 3)
	close(encoded)
	group.Wait()
	p.wantFetched(t, 0, 1, 2)
}

func TestReleaseEndsAFetch(t *testing.T) {
	e, p := open(t, familyPath(t, "llama3"), Config{Threads: 1}), newPictured(t)
	s := p.start(t, e, rank.Owner{})
	s.SetRowSource(func(ctx context.Context, _ int) ([]float32, error) {
		s.Release()
		<-ctx.Done()
		return nil, ctx.Err()
	})
	if _, err := s.Extend(t.Context(), p.tokens, noMore); !errors.Is(err, ErrClosed) {
		t.Error(err)
	}
}

func TestBadSpansAreRefused(t *testing.T) {
	for name, c := range map[string]struct {
		family string
		owner  rank.Owner
		change func(*pictured)
	}{
		"no vision":         {family: "qwen3"},
		"chunk too small":   {family: "gemma4"},
		"stream":            {family: "llama3", owner: rank.Owner{IsLease: true}},
		"overlap":           {family: "llama3", change: func(p *pictured) { p.spans[1].Start = 18 }},
		"no grid":           {family: "llama3", change: func(p *pictured) { p.spans[1].GridCols = 7 }},
		"beyond the prompt": {family: "llama3", change: func(p *pictured) { p.tokens = p.tokens[:264] }},
		"too few values":    {family: "llama3", change: func(p *pictured) { p.rows[2] = p.rows[2][1:] }},
		"not finite":        {family: "llama3", change: func(p *pictured) { p.rows[1][9] = float32(math.NaN()) }},
	} {
		p, s := newPictured(t), open(t, familyPath(t, c.family), Config{Threads: 1, PrefillChunk: 100}).NewSequenceFor(c.owner)
		if c.change != nil {
			c.change(p)
		}
		s.SetRowSource(p.source)
		err := s.SetSpans(p.spans)
		if err == nil {
			_, err = s.Extend(t.Context(), p.tokens, noMore)
		}
		if !errors.Is(err, ErrSpans) {
			t.Errorf("%s: got %v", name, err)
		}
		s.Release()
	}
}
