package orchestrator

import (
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// output is all that a job has put out. Each attempt sends its output from the start, so the part
// that is here already is compared and dropped: nothing is repeated, and nothing is lost.
type output struct {
	text, data []byte
	tokens     []int32
	logprobs   intake.Logprobs
	reasoning  []byte
	calls      []wire.ToolCall
	// How far the running attempt has come.
	textAt, dataAt, tokensAt, reasoningAt, callsAt int
	// callBytes is the size of calls, and unpackedBytes that of logprobs as a slice.
	callBytes, unpackedBytes int
}

var errDiverged = &wire.Error{
	Code: wire.ErrStageFailed.Code, Retryable: true,
	Message: "after a failover the output differed from what had been streamed: a stage is not deterministic",
}

func (o *output) rewind() { o.textAt, o.dataAt, o.tokensAt, o.reasoningAt, o.callsAt = 0, 0, 0, 0, 0 }

// add returns the part of chunk that is new. Output that differs from an earlier attempt's replaces
// it, unless that was streamed.
func (o *output) add(chunk wire.Chunk, streamed bool) (fresh wire.Chunk, err *wire.Error) {
	text, textDiffers := extend(&o.text, &o.textAt, []byte(chunk.Text))
	data, dataDiffers := extend(&o.data, &o.dataAt, chunk.Data)
	tokens, tokensDiffer := extend(&o.tokens, &o.tokensAt, chunk.Tokens)
	reasoning, reasoningDiffers := extend(&o.reasoning, &o.reasoningAt, []byte(chunk.Reasoning))
	calls, callsDiffer := extend(&o.calls, &o.callsAt, chunk.ToolCalls)
	if streamed && (textDiffers || dataDiffers || tokensDiffer || reasoningDiffers || callsDiffer) {
		return fresh, errDiverged
	}
	logprobs := chunk.Logprobs[max(0, len(chunk.Logprobs)-len(tokens)):]
	o.logprobs.Truncate(len(o.tokens) - len(tokens))
	o.logprobs.Append(logprobs)
	o.callBytes += (&wire.Chunk{ToolCalls: calls}).SizeBytes()
	o.unpackedBytes += (&wire.Chunk{Logprobs: logprobs}).SizeBytes()
	if o.plainBytes()+o.unpackedBytes > wire.MaxOutputBytes {
		return fresh, wire.ErrStageFailed.Withf("the output is over the limit of %d bytes", wire.MaxOutputBytes)
	}
	return wire.Chunk{
		Text: chunk.Text[len(chunk.Text)-len(text):], Tokens: tokens, Logprobs: logprobs, Data: data,
		Reasoning: string(reasoning), ToolCalls: calls,
	}, nil
}

func (o *output) plainBytes() int {
	return len(o.text) + len(o.data) + 4*len(o.tokens) + len(o.reasoning) + o.callBytes
}

// memoryBytes is what the output takes until the caller has it: as it is here, as a result, and as JSON.
func (o *output) memoryBytes(keepsPacked bool) int64 {
	bytes := 3*o.plainBytes() + o.logprobs.SizeBytes()
	if !keepsPacked {
		bytes += 2 * o.unpackedBytes
	}
	return int64(bytes)
}

// close drops what only an earlier attempt put out.
func (o *output) close(streamed bool) *wire.Error {
	if streamed && (o.textAt < len(o.text) || o.dataAt < len(o.data) || o.tokensAt < len(o.tokens) ||
		o.reasoningAt < len(o.reasoning) || o.callsAt < len(o.calls)) {
		return errDiverged
	}
	o.text, o.data, o.tokens = o.text[:o.textAt], o.data[:o.dataAt], o.tokens[:o.tokensAt]
	o.reasoning, o.calls = o.reasoning[:o.reasoningAt], o.calls[:o.callsAt]
	o.logprobs.Truncate(o.tokensAt)
	return nil
}

// extend writes piece into held at *at, and returns the end of piece that held did not have.
func extend[T comparable](held *[]T, at *int, piece []T) (fresh []T, differs bool) {
	for len(piece) > 0 && *at < len(*held) && (*held)[*at] == piece[0] {
		piece, *at = piece[1:], *at+1
	}
	if len(piece) == 0 {
		return nil, false
	}
	differs = *at < len(*held)
	*held = append((*held)[:*at], piece...)
	*at = len(*held)
	return piece, differs
}
