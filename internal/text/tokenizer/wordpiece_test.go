package tokenizer

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

func tinyWordPiece(t testing.TB, name string) *WordPiece {
	return must(NewWordPiece(metadataOf(testmodel.GGUF(t, "encoders/"+name, "bf16"))))
}

func TestWordPiecesEqualThoseOfTransformers(t *testing.T) {
	ours, cased := tinyWordPiece(t, "bert"), tinyWordPiece(t, "reranker")
	theirs := must(NewWordPiece(metadataOf(testmodel.EncoderFile(t, "bert"))))
	for _, c := range testmodel.ExpectedOfEncoder(t, "bert").Texts {
		for w, want := range map[*WordPiece][]int32{ours: c.Tokens, theirs: c.Tokens, cased: c.Cased} {
			if got := must(w.Single(c.Text, len(want), false)); !slices.Equal(got, want) {
				t.Errorf("%q: got %v, want %v", c.Text, got, want)
			}
			if _, err := w.Single(c.Text, len(want)-1, false); !errors.Is(err, ErrTooLong) {
				t.Errorf("%q with room for a token less: %v", c.Text, err)
			}
		}
	}
}

func TestPairsAreCutAsInTransformers(t *testing.T) {
	w, reference := tinyWordPiece(t, "reranker"), testmodel.ExpectedOfEncoder(t, "reranker")
	for _, c := range reference.Pairs {
		tokens, secondAt, err := w.Pair(c.First, c.Second, reference.PairLimit, reference.PairLimit, true)
		if err != nil || !slices.Equal(tokens, c.Tokens) || secondAt != c.SecondAt {
			t.Errorf("%q: got %v, %d, %v; want %v, %d", c.First, tokens, secondAt, err, c.Tokens, c.SecondAt)
		}
		_, _, err = w.Pair(c.First, c.Second, reference.PairLimit, reference.PairLimit, false)
		if errors.Is(err, ErrTooLong) != (len(c.Tokens) == reference.PairLimit) {
			t.Errorf("%q without truncating: %v", c.First, err)
		}
	}
}

func TestWordPieceRefusesBadFiles(t *testing.T) {
	for key, value := range map[string]any{"model": "t5", "token_type": []int32{1}, "bos_token_id": 1 << 40, "unknown_token_id": -1} {
		metadata := metadataOf(testmodel.EncoderFile(t, "bert"))
		metadata["tokenizer.ggml."+key] = value
		if _, err := NewWordPiece(metadata); err == nil {
			t.Errorf("%s is accepted", key)
		}
	}
}

func FuzzTruncatingKeepsTheStart(f *testing.F) {
	w := tinyWordPiece(f, "bert")
	f.Add("the cat[SEP]unable \xff日本 "+strings.Repeat("é", 300), uint8(3))
	f.Add("[SEP][SEP]", uint8(0))
	f.Fuzz(func(t *testing.T, text string, room uint8) {
		whole, cut := must(w.Single(text, NoLimit, false)), must(w.Single(text, int(room)+2, true))
		want := append(slices.Clone(whole[:min(len(whole)-1, int(room)+1)]), w.separator)
		if !slices.Equal(cut, want) {
			t.Errorf("got %v, want %v", cut, want)
		}
	})
}
