package encoder

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
	"github.com/sluice/sluice/kernels"
)

func tinyText(t *testing.T, name string) *gguf.File {
	return open(t, testmodel.GGUF(t, "encoders/"+name, "bf16"))
}

func TestEmbeddingsEqualThoseOfTransformers(t *testing.T) {
	threads := newThreads(t, fastest(), 2)
	for name, file := range map[string]*gguf.File{"ours": tinyText(t, "bert"), "llama.cpp's": open(t, testmodel.EncoderFile(t, "bert"))} {
		for _, c := range testmodel.ExpectedOfEncoder(t, "bert").Texts {
			unit := slices.Clone(c.Mean)
			for i := range unit {
				unit[i] /= float32(math.Sqrt(dot(c.Mean, c.Mean)))
			}
			inputs := []Input{{Tokens: c.Tokens}}
			text := loadText(t, file)
			if d := distance(must(text.Encode(t.Context(), threads, inputs))[0], unit); !(d < tolerance) {
				t.Errorf("%s file, %q: off by %g", name, c.Text, d)
			}
			for pooling, want := range map[checkpoint.Pooling][]float32{
				checkpoint.MeanPooling: c.Mean, checkpoint.FirstPooling: c.First, checkpoint.LastPooling: c.Last,
			} {
				text.Pooling, text.Normalizes = pooling, false
				if d := distance(must(text.Encode(t.Context(), threads, inputs))[0], want); !(d < tolerance) {
					t.Errorf("%s file, %q, pooling %d: off by %g", name, c.Text, pooling, d)
				}
			}
		}
	}
}

func TestScoresEqualThoseOfTransformers(t *testing.T) {
	text, threads := loadText(t, tinyText(t, "reranker")), newThreads(t, fastest(), 2)
	for _, c := range testmodel.ExpectedOfEncoder(t, "reranker").Pairs {
		got := must(text.Encode(t.Context(), threads, []Input{{c.Tokens, c.SecondAt}}))[0]
		if len(got) != 1 || !(math.Abs(float64(got[0]-c.Score)) < tolerance) {
			t.Errorf("%q: got %v, want %v", c.First, got, c.Score)
		}
	}
}

func randomInputs(text *Text, count, longest int) (inputs []Input) {
	rng := rand.New(rand.NewPCG(1, 2))
	for range count {
		tokens := make([]int32, 1+rng.IntN(longest))
		for i := range tokens {
			tokens[i] = rng.Int32N(int32(text.tokens.Rows))
		}
		inputs = append(inputs, Input{tokens, rng.IntN(len(tokens))})
	}
	return inputs
}

func TestATextHasTheSameBitsInAnyBatchAndOnAnyThreads(t *testing.T) {
	for _, name := range []string{"bert", "reranker"} {
		text, one := loadText(t, tinyText(t, name)), newThreads(t, fastest(), 1)
		inputs := randomInputs(text, 30, text.MaxTokens) // several passes
		var alone [][]float32
		for _, in := range inputs {
			alone = append(alone, must(text.Encode(t.Context(), one, []Input{in}))...)
		}
		for i, isa := range kernels.Supported() {
			count := len(inputs)
			if isa == kernels.Plain {
				count = 3
			}
			if got := must(text.Encode(t.Context(), newThreads(t, isa, 2+i), inputs[:count])); !reflect.DeepEqual(got, alone[:count]) {
				t.Errorf("%s: a batch on %s differs", name, isa)
			}
		}
		if got := int64(len(text.scratch.mapping)); got > text.ScratchBytes() || got < text.ScratchBytes()/2 {
			t.Errorf("%s: took %d bytes of scratch, and announced %d", name, got, text.ScratchBytes())
		}
	}
}

func TestCancellingStopsAtOnceAndHarmsNothing(t *testing.T) {
	text, threads := loadText(t, tinyText(t, "reranker")), newThreads(t, fastest(), 2)
	inputs, counter := randomInputs(text, 3, 40), &cancelling{inner: threads}
	want := must(text.Encode(t.Context(), counter, inputs))
	for after := 1; after <= counter.jobs; after++ {
		ctx, cancel := context.WithCancel(t.Context())
		c := &cancelling{inner: threads, cancel: cancel, after: after}
		if _, err := text.Encode(ctx, c, inputs); !errors.Is(err, context.Canceled) || c.jobs != after {
			t.Errorf("cancelled after %d jobs: ran %d, and got %v", after, c.jobs, err)
		}
		if got := must(text.Encode(t.Context(), threads, inputs)); !reflect.DeepEqual(got, want) {
			t.Errorf("cancelled after %d jobs: the next result differs", after)
		}
	}
}

func TestMemoryIsTakenOnlyBetweenLoadAndUnload(t *testing.T) {
	text, threads := must(NewText(tinyText(t, "bert"))), newThreads(t, fastest(), 1)
	inputs, announced := randomInputs(text, 2, 9), text.WeightBytes()
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	var results [][][]float32
	for range 2 {
		if err := text.Load(cancelled); !errors.Is(err, context.Canceled) {
			t.Fatalf("a cancelled load: %v", err)
		}
		if _, err := text.Encode(t.Context(), threads, inputs); !errors.Is(err, errNotLoaded) {
			t.Fatalf("before a load: %v", err)
		}
		load(t, &text.encoder)
		if got := int64(len(text.weights.mapping)); got != announced {
			t.Errorf("took %d bytes, and announced %d", got, announced)
		}
		results = append(results, must(text.Encode(t.Context(), threads, inputs)))
		if err := text.Unload(); err != nil || text.weights.mapping != nil || text.scratch.mapping != nil {
			t.Errorf("memory is left after Unload: %v", err)
		}
	}
	if !reflect.DeepEqual(results[0], results[1]) {
		t.Error("the second load gives other results")
	}
}

func TestBadTextsAreRefused(t *testing.T) {
	text, threads := loadText(t, tinyText(t, "bert")), newThreads(t, fastest(), 1)
	for _, in := range []Input{
		{}, {Tokens: make([]int32, 121)}, {Tokens: []int32{-1}}, {Tokens: []int32{int32(text.tokens.Rows)}}, {[]int32{1}, 2},
	} {
		if _, err := text.Encode(t.Context(), threads, []Input{{Tokens: []int32{1}}, in}); !errors.Is(err, ErrInput) {
			t.Errorf("%v: got %v", in, err)
		}
	}
}

func rename(file *gguf.File, from, to string) {
	for i := range file.Tensors {
		if file.Tensors[i].Name == from {
			file.Tensors[i].Name = to
		}
	}
}

func TestBadTextFilesAreRefused(t *testing.T) {
	path := testmodel.GGUF(t, "encoders/reranker", "bf16")
	for want, damage := range map[string]func(*gguf.File){
		"no BERT model":                      func(f *gguf.File) { f.Metadata["general.architecture"] = "nomic-bert" },
		"block_count is missing":             func(f *gguf.File) { f.Metadata["bert.block_count"] = 1 << 30 },
		"blk.1.attn_q.weight is no part":     func(f *gguf.File) { f.Metadata["bert.block_count"] = 1 },
		"blk.2.attn_q.weight is missing":     func(f *gguf.File) { f.Metadata["bert.block_count"] = 3 },
		"multiple of head_count":             func(f *gguf.File) { f.Metadata["bert.attention.head_count"] = 3 },
		"position_embd.weight has the shape": func(f *gguf.File) { f.Metadata["bert.context_length"] = 512 },
		"layer_norm_epsilon is missing":      func(f *gguf.File) { delete(f.Metadata, "bert.attention.layer_norm_epsilon") },
		"lacks its pooler":                   func(f *gguf.File) { rename(f, "cls.weight", "other") },
	} {
		file := open(t, path)
		damage(file)
		if _, err := NewText(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
