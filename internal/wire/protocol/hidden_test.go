package protocol

import (
	"bytes"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/test/property"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
)

func TestHiddenStatesStayWithTheirTokens(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		size := rapid.SampledFrom([]int{1, 96, 2880, maxHiddenSize}).Draw(t, "size")
		whole := client.Output{Data: bytes.Repeat([]byte{'\n'}, rapid.SampledFrom([]int{0, 3, wire.PieceDataBytes}).Draw(t, "data"))}
		for token := range int32(rapid.IntRange(1, min(300, 3*maxHiddenSize/size)).Draw(t, "tokens")) {
			whole.Tokens, whole.Hidden = append(whole.Tokens, token), append(whole.Hidden, slices.Repeat([]float32{float32(token)}, size))
		}
		var joined client.Output
		for piece := range outputs.Split(whole) {
			message, _ := (&Frame{Output: piece}).Append(nil)
			frame, err := DecodeFrame(message)
			if err != nil || len(message) > wire.PieceDataBytes+1024 || len(frame.Hidden) != len(frame.Tokens) {
				t.Fatalf("a piece of %d bytes: %v", len(message), err)
			}
			joined.Hidden, joined.Data = append(joined.Hidden, frame.Hidden...), append(joined.Data, frame.Data...)
		}
		if !slices.EqualFunc(joined.Hidden, whole.Hidden, slices.Equal) || !bytes.Equal(joined.Data, whole.Data) {
			t.Fatal("the pieces are not the whole")
		}
	})
}

func TestHiddenStatesOfAWrongShapeAreRefused(t *testing.T) {
	for _, hidden := range [][][]float32{{{1}}, {{1}, {1, 2}}, {{}, {}},
		{make([]float32, maxHiddenSize+1), make([]float32, maxHiddenSize+1)}} {
		if CheckHidden(&client.Output{Tokens: []int32{1, 2}, Hidden: hidden}) == nil {
			t.Errorf("%d rows, the first of %d, pass", len(hidden), len(hidden[0]))
		}
	}
	for _, size := range []string{"-1", "2", "4611686018427387904"} {
		_, err := DecodeFrame([]byte(`{"v":1,"tokens":[7],"hidden_size":` + size + "}\n1234"))
		if err == nil || !strings.Contains(err.Error(), "hidden states") {
			t.Errorf("size %s: %v", size, err)
		}
	}
}
