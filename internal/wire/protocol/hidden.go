package protocol

import (
	"fmt"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/floats"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/outputs"
)

// maxHiddenSize is the longest hidden state, which fills the binary part of one piece.
const maxHiddenSize = wire.PieceDataBytes / 4

// CheckHidden refuses hidden states that do not match the tokens, or each other.
func CheckHidden(c *client.Output) error {
	if len(c.Hidden) == 0 {
		return nil
	}
	if len(c.Hidden) != len(c.Tokens) {
		return fmt.Errorf("a chunk has %d hidden states for %d tokens", len(c.Hidden), len(c.Tokens))
	}
	size := outputs.HiddenSize(c)
	if size < 1 || size > maxHiddenSize || slices.ContainsFunc(c.Hidden, func(row []float32) bool { return len(row) != size }) {
		return fmt.Errorf("a chunk's hidden states must all have one length, from 1 to %d", maxHiddenSize)
	}
	return nil
}

func appendHidden(message []byte, hidden [][]float32) []byte {
	for _, row := range hidden {
		message = floats.Append(message, row)
	}
	return message
}

// takeHidden reads the hidden states at the start of a frame's binary part, and returns the rest.
func (f *Frame) takeHidden(data []byte) ([]byte, error) {
	if f.HiddenSize == 0 {
		return data, nil
	}
	if f.HiddenSize < 0 || f.HiddenSize > maxHiddenSize || len(data) < 4*f.HiddenSize*len(f.Tokens) {
		return nil, fmt.Errorf("a frame has %d bytes for %d hidden states of size %d", len(data), len(f.Tokens), f.HiddenSize)
	}
	numbers := make([]float32, f.HiddenSize*len(f.Tokens))
	floats.Read(numbers, data)
	f.Hidden = slices.Collect(slices.Chunk(numbers, f.HiddenSize))
	return data[4*len(numbers):], nil
}
