package dialect

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/client"
)

// Kind is what a block holds.
type Kind int

// The kinds of block.
const (
	Reasoning Kind = iota
	Text
	Call
)

// Block is a stretch of an answer that is of one kind: a content block in Messages, or an output item in Responses.
type Block struct {
	Kind  Kind
	Index int // among the answer's blocks
	// ID and Name are those of a call.
	ID, Name string
	// IsCut says that a call never became whole. It is known when the block closes.
	IsCut bool

	call int // among the answer's calls
	text strings.Builder
}

// Text is the reasoning, the text or the arguments so far.
func (b *Block) Text() string { return b.text.String() }

// BlocksOf returns the blocks of a whole answer.
func BlocksOf(result *client.Result) (blocks []*Block) {
	add := func(kind Kind, text string) *Block {
		block := &Block{Kind: kind, Index: len(blocks)}
		block.text.WriteString(text)
		blocks = append(blocks, block)
		return block
	}
	if result.Reasoning != "" {
		add(Reasoning, result.Reasoning)
	}
	if result.Text != "" {
		add(Text, result.Text)
	}
	for _, call := range result.ToolCalls {
		block := add(Call, call.Function.Arguments)
		block.ID, block.Name = call.ID, call.Function.Name
	}
	if call := result.PartialToolCall; call != nil {
		block := add(Call, call.Function.Arguments)
		block.ID, block.Name, block.IsCut = call.ID, call.Function.Name, true
	}
	return blocks
}

// BlockWriter sends the events of blocks. One block is open at a time.
type BlockWriter interface {
	Open(out *Stream, b *Block)
	// Extend comes after more, which is never empty, was added to the block's text.
	Extend(out *Stream, b *Block, more string)
	Close(out *Stream, b *Block)
}

// Blocks divides a streamed answer into blocks.
type Blocks struct {
	Writer BlockWriter

	calls Calls
	open  *Block
	count int
}

// Add takes the next piece of the answer.
func (b *Blocks) Add(out *Stream, d *client.Delta) {
	fragments := b.calls.Fragments(d)
	for len(fragments) > 0 && b.isIn(fragments[0].Index) { // text that follows a call may share a delta with its end
		b.extend(out, fragments[0].Arguments)
		fragments = fragments[1:]
	}
	b.addText(out, Reasoning, d.Reasoning)
	b.addText(out, Text, d.Text)
	for _, fragment := range fragments {
		if !b.isIn(fragment.Index) {
			b.begin(out, &Block{Kind: Call, ID: fragment.ID, Name: fragment.Name, call: fragment.Index})
		}
		b.extend(out, fragment.Arguments)
	}
}

// Current returns the open block. If there is none, it opens one of a kind, which may stay empty.
func (b *Blocks) Current(out *Stream, kind Kind) *Block {
	if b.open == nil {
		b.begin(out, &Block{Kind: kind})
	}
	return b.open
}

// End closes the last block.
func (b *Blocks) End(out *Stream) { b.close(out, true) }

func (b *Blocks) isIn(call int) bool {
	return b.open != nil && b.open.Kind == Call && b.open.call == call
}

func (b *Blocks) addText(out *Stream, kind Kind, text string) {
	if text != "" && (b.open == nil || b.open.Kind != kind) {
		b.begin(out, &Block{Kind: kind})
	}
	b.extend(out, text)
}

func (b *Blocks) begin(out *Stream, block *Block) {
	b.close(out, false)
	block.Index = b.count
	b.open = block
	b.count++
	b.Writer.Open(out, block)
}

func (b *Blocks) extend(out *Stream, more string) {
	if more != "" {
		b.open.text.WriteString(more)
		b.Writer.Extend(out, b.open, more)
	}
}

func (b *Blocks) close(out *Stream, isLast bool) {
	block := b.open
	if block == nil {
		return
	}
	if block.Kind == Call && block.call >= b.calls.whole {
		block.IsCut = isLast || !json.Valid([]byte(block.Text()))
	}
	b.open = nil
	b.Writer.Close(out, block)
}
