package protocol

import (
	"bytes"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
)

func FuzzDecodeFrame(f *testing.F) {
	f.Add([]byte("{\"v\":1,\"tokens\":[1],\"hidden_size\":1}\n12345"))
	f.Add([]byte("{\"v\":1,\"kind\":\"data\",\"text\":\"a\\n\",\"task\":{},\"tokens\":[1]}\nbytes\n"))
	f.Fuzz(func(t *testing.T, message []byte) {
		frame, err := DecodeFrame(message)
		if err != nil {
			return
		}
		encoded, _ := frame.Append(nil)
		if again, err := DecodeFrame(encoded); err != nil || again.Text != frame.Text || !bytes.Equal(again.Data, frame.Data) {
			t.Fatalf("%q became %q, %v", message, encoded, err)
		}
	})
}

func TestSplitPiecesFitAndAddUp(t *testing.T) {
	top := make([]client.Logprob, wire.MaxLogprobs)
	for i := range top {
		top[i] = client.Logprob{Token: 1<<31 - 1, Logprob: -1.2345678e-5}
	}
	property.Check(t, func(t *rapid.T) {
		unit := rapid.SampledFrom([]string{"\x01", "é", "a日", "😀a"}).Draw(t, "unit")
		whole := client.Output{
			Text:   strings.Repeat(unit, rapid.IntRange(0, 17000).Draw(t, "repeats")),
			Tokens: make([]int32, rapid.IntRange(0, 300).Draw(t, "tokens")),
			Data:   make([]byte, rapid.IntRange(0, 600<<10).Draw(t, "data")),
		}
		for i := rapid.IntRange(0, len(whole.Tokens)).Draw(t, "without logprobs"); i < len(whole.Tokens); i++ {
			whole.Tokens[i] = int32(i + 1)
			whole.Logprobs = append(whole.Logprobs, client.Logprob{Token: int32(i + 1), Top: top})
		}
		var joined client.Output
		for piece := range outputs.Split(whole) {
			encoded, _ := (&Frame{Output: piece}).Append(nil)
			if len(encoded) > 600<<10 || !utf8.ValidString(piece.Text) {
				t.Fatalf("a piece has %d bytes, or a split character", len(encoded))
			}
			for i, logprob := range piece.Logprobs {
				if piece.Tokens[len(piece.Tokens)-len(piece.Logprobs)+i] != logprob.Token {
					t.Fatal("a log-probability left its token")
				}
			}
			joined.Text += piece.Text
			joined.Tokens, joined.Logprobs = append(joined.Tokens, piece.Tokens...), append(joined.Logprobs, piece.Logprobs...)
			joined.Data = append(joined.Data, piece.Data...)
		}
		if joined.Text != whole.Text || len(joined.Data) != len(whole.Data) || len(joined.Logprobs) != len(whole.Logprobs) ||
			!cmp.Equal(joined.Tokens, whole.Tokens, cmpopts.EquateEmpty()) {
			t.Fatal("the pieces are not the whole")
		}
	})
}
