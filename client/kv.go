package client

import (
	"encoding/binary"
	"io"

	"github.com/x448/float16"

	"github.com/sluice/sluice/internal/wire"
)

// KV is a copy of a stream's keys and values, with the tokens that they belong to.
type KV struct {
	// Layers, Heads and Dim are the model's. The shape of Keys and of Values is [Layers][len(Tokens)][Heads][Dim].
	Layers, Heads, Dim int
	Tokens             []int32
	// Positions says for each token at which position its keys were computed: at first 0, 1, 2, and so on.
	// When the KV goes back, the keys of token i are rotated from Positions[i] to i.
	Positions []int
	// The worker keeps these in half precision, so they are rounded, and one beyond ±65504 is refused.
	Keys, Values []float32
}

// Key returns one head's key for the token at an index, as a part of Keys.
func (kv KV) Key(layer, token, head int) []float32 { return kv.row(kv.Keys, layer, token, head) }

// Value returns one head's value for the token at an index, as a part of Values.
func (kv KV) Value(layer, token, head int) []float32 { return kv.row(kv.Values, layer, token, head) }

func (kv KV) row(numbers []float32, layer, token, head int) []float32 {
	return numbers[((layer*len(kv.Tokens)+token)*kv.Heads+head)*kv.Dim:][:kv.Dim:kv.Dim]
}

// Select returns a copy with only the tokens at some indexes, in that order. Like a slice, it panics at an index
// that is out of range.
func (kv KV) Select(indexes []int) KV {
	selected := newKV(kv.Layers, len(indexes), kv.Heads, kv.Dim)
	for to, from := range indexes {
		selected.Tokens[to], selected.Positions[to] = kv.Tokens[from], kv.Positions[from]
		for layer := range kv.Layers {
			for head := range kv.Heads {
				copy(selected.Key(layer, to, head), kv.Key(layer, from, head))
				copy(selected.Value(layer, to, head), kv.Value(layer, from, head))
			}
		}
	}
	return selected
}

func newKV(layers, tokens, heads, dim int) KV {
	kv := KV{Layers: layers, Heads: heads, Dim: dim, Tokens: make([]int32, tokens), Positions: make([]int, tokens)}
	kv.Keys, kv.Values = make([]float32, layers*tokens*heads*dim), make([]float32, layers*tokens*heads*dim)
	for i := range kv.Positions {
		kv.Positions[i] = i
	}
	return kv
}

// checkShape leaves the values, the token ids and the positions to the worker.
func (kv KV) checkShape(model wire.LeaseState) error {
	numbers := model.Layers * len(kv.Tokens) * model.Heads * model.Dim
	switch {
	case kv.Layers != model.Layers || kv.Heads != model.Heads || kv.Dim != model.Dim:
		return ErrInvalidEdit.Withf("the KV has %d layers of %d heads of %d, and the model %d of %d of %d",
			kv.Layers, kv.Heads, kv.Dim, model.Layers, model.Heads, model.Dim)
	case len(kv.Positions) != len(kv.Tokens) || len(kv.Keys) != numbers || len(kv.Values) != numbers:
		return ErrInvalidEdit.Withf("%d tokens need as many Positions and %d each of Keys and Values (found %d, %d and %d): "+
			"drop tokens with Select",
			len(kv.Tokens), numbers, len(kv.Positions), len(kv.Keys), len(kv.Values))
	}
	return nil
}

// read fills a KV of the right shape.
func (kv KV) read(r io.Reader) error {
	if err := binary.Read(r, binary.LittleEndian, kv.Tokens); err != nil {
		return err
	}
	row := make([]byte, 4*kv.Dim)
	for at := 0; at < len(kv.Keys); at += kv.Dim {
		if _, err := io.ReadFull(r, row); err != nil {
			return err
		}
		for i := range kv.Dim {
			kv.Keys[at+i] = float16.Frombits(binary.LittleEndian.Uint16(row[2*i:])).Float32()
			kv.Values[at+i] = float16.Frombits(binary.LittleEndian.Uint16(row[2*(kv.Dim+i):])).Float32()
		}
	}
	return nil
}

// write writes all that follows the positions.
func (kv KV) write(w io.Writer) error {
	if err := binary.Write(w, binary.LittleEndian, kv.Tokens); err != nil {
		return err
	}
	row := make([]byte, 4*kv.Dim)
	for at := 0; at < len(kv.Keys); at += kv.Dim {
		for i := range kv.Dim {
			binary.LittleEndian.PutUint16(row[2*i:], float16.Fromfloat32(kv.Keys[at+i]).Bits())
			binary.LittleEndian.PutUint16(row[2*(kv.Dim+i):], float16.Fromfloat32(kv.Values[at+i]).Bits())
		}
		if _, err := w.Write(row); err != nil {
			return err
		}
	}
	return nil
}
