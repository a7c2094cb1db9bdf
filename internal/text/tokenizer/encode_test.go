package tokenizer

import (
	"errors"
	"maps"
	"runtime"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// awkwardText has runs of what pre-tokenizers look ahead over.
var awkwardText = rapid.Custom(func(t *rapid.T) string {
	units := rapid.SampledFrom([]string{
		" ", "\n", "\r\n", "\t", "a", "A", "the", "ing", "1", "٣", "'", "'ll", "'r", "e", "!", "=", "/", "中", "\u0301", "é", "🙂", "▁",
		"\x04", "\xff", "<|im_end|>",
	})
	var text strings.Builder
	for range rapid.IntRange(0, 30).Draw(t, "runs") {
		text.WriteString(strings.Repeat(units.Draw(t, "unit"), rapid.SampledFrom([]int{1, 1, 1, 2, 3, 7, 40}).Draw(t, "length")))
	}
	return text.String()
})

// checkWindowsAndLimits compares with an encoding of the whole text at once.
func checkWindowsAndLimits(t *testing.T, tok *Tokenizer) {
	property.Check(t, func(t *rapid.T) {
		text := awkwardText.Draw(t, "text")
		whole, windowed := *tok, *tok
		whole.window, windowed.window = 1<<20, rapid.IntRange(1, 24).Draw(t, "window")
		want := whole.Encode(text)
		if got := windowed.Encode(text); !slices.Equal(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
		limit := len(want)
		if slices.Contains(tok.merges.byteTokens[:], noToken) { // bytes that give no token count toward the length
			limit += len(text)
		}
		if got, err := tok.EncodeAtMost(text, limit); err != nil || !slices.Equal(got, want) {
			t.Fatalf("within the limit: got %v and %v, want %v", got, err, want)
		}
		if _, err := windowed.EncodeAtMost(text, len(want)-1); len(want) > 0 && !errors.Is(err, ErrTooLong) {
			t.Fatalf("over the limit: got %v", err)
		}
	})
}

// everyKind returns a tokenizer for each way to split text.
func everyKind(t testing.TB) map[string]*Tokenizer {
	kinds := map[string]*Tokenizer{"pieces": must(New(smallPieces()))}
	metadata := maps.Clone(metadataOf(testmodel.GGUF(t, "moe", "bf16")))
	for _, name := range []string{"gpt-2", "smollm", "qwen2", "qwen35", "llama-bpe", "gpt-4o", "tekken", "kimi-k2", "deepseek-llm",
		"deepseek-v3", "default"} {
		metadata["tokenizer.ggml.pre"] = name
		kinds[name] = must(New(metadata))
	}
	return kinds
}

// smallPieces has a byte for "é" and none for other characters that it lacks.
func smallPieces() gguf.Metadata {
	tokens := []string{"<unk>", "<s>", "</s>", "<0xC3>", "<0xA9>", "▁", "a", "t", "h", "e", "1", "ea", "aa", "he", "th", "the",
		"▁▁", "▁a", "aaa", "▁the", "▁▁▁▁"}
	kinds := append([]int32{kindUnknown, kindControl, kindControl, kindByte, kindByte},
		slices.Repeat([]int32{kindNormal}, len(tokens)-5)...)
	scores := make([]float32, len(tokens))
	for i := range scores {
		scores[i] = float32(i % 7)
	}
	return gguf.Metadata{"tokenizer.ggml.model": "llama", "tokenizer.ggml.tokens": tokens, "tokenizer.ggml.token_type": kinds,
		"tokenizer.ggml.scores": scores}
}

func TestWindowsAndLimitsChangeNoToken(t *testing.T) {
	for name, tok := range everyKind(t) {
		t.Run(name, func(t *testing.T) { checkWindowsAndLimits(t, tok) })
	}
}

var longShapes = map[string]string{
	"prose": "The sky is blue, isn't it? ", "word": "the", "capitals": "A", "spaces": " ", "lines": " \n", "digits": "1",
	"marks": "e\u0301",
	"signs": "!", "specials": "<|im_end|></s>", "half_specials": "<|im_", "escapes": "a" + EscapeMark,
}

func allocated(work func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	work()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestAHugeWordHasTheTokensOfOneMerging(t *testing.T) {
	for name, tok := range map[string]*Tokenizer{"bytes": tiny(t), "pieces": must(New(smallPieces()))} {
		whole := *tok
		whole.window = 1 << 20
		text := strings.Repeat("theaaaathé", 2*maxUnsettled)
		if !slices.Equal(tok.Encode(text), whole.Encode(text)) {
			t.Errorf("%s: the tokens differ", name)
		}
	}
}

func TestAWordHasALimitIfItsTextHas(t *testing.T) {
	tok, text := tiny(t), strings.Repeat(" ", 3*maxWordBytes)
	if _, err := tok.EncodeAtMost(text, len(text)); !errors.Is(err, ErrLongWord) {
		t.Errorf("got %v", err)
	}
}

// A regexp that ran out of room to backtrack would leave the rest as one word.
func TestWordsAfterAHugeRunAreStillSplit(t *testing.T) {
	for name, tok := range everyKind(t) {
		for _, unit := range []string{"A", " ", "\n", "\u0301"} {
			lengths := tok.words.appendLengths(nil, []rune(strings.Repeat(unit, 110_000)+"1 the sky"), NoLimit)
			if name != "pieces" && (len(lengths) < 4 || !slices.Equal(lengths[len(lengths)-2:], []int{4, 4})) {
				t.Errorf("%s, %q: got %v", name, unit, lengths)
			}
		}
	}
}

func BenchmarkEncode(b *testing.B) {
	tok := tiny(b)
	for name, unit := range longShapes {
		b.Run(name, func(b *testing.B) {
			text := strings.Repeat(unit, 500_000/len(unit))
			b.SetBytes(int64(len(text)))
			b.ReportAllocs()
			for b.Loop() {
				tok.Encode(text)
			}
		})
	}
}
