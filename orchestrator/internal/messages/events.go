package messages

import (
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// events streams a reply.
type events struct {
	*reply
	blocks dialect.Blocks
	pings  int
}

func newEvents(r *reply) *events {
	e := &events{reply: r}
	e.blocks.Writer = e
	return e
}

// start sends the message. Its usage is not known yet, and message_delta replaces all of it.
func (e *events) start(out *dialect.Stream) {
	if !out.Started() {
		out.SendTyped("message_start", object{"message": e.message(out.Model)})
	}
}

// pingsPerDelta is two minutes of pings. Claude Code gives up after ten, unless a block has a delta.
const pingsPerDelta = 60

// KeepAlive opens the block that the client expects first.
func (e *events) KeepAlive(out *dialect.Stream) {
	e.start(out)
	out.SendTyped("ping", object{})
	e.pings++
	switch {
	case e.pings%pingsPerDelta != 0:
	case e.shows(dialect.Reasoning):
		e.Extend(out, e.blocks.Current(out, dialect.Reasoning), "")
	case e.shows(dialect.Text):
		e.Extend(out, e.blocks.Current(out, dialect.Text), "")
	}
}

func (e *events) Next(out *dialect.Stream, event intake.Event) {
	e.start(out)
	if !e.shows(dialect.Reasoning) {
		event.Delta.Reasoning = ""
	}
	if e.shows(dialect.Text) {
		e.blocks.Add(out, &event.Delta)
	}
}

func (e *events) End(out *dialect.Stream, answers []intake.Answer) {
	e.start(out)
	e.blocks.End(out)
	answer := &answers[0]
	reason, sequence := e.stop(answer)
	end := object{"delta": object{"stop_reason": reason, "stop_sequence": sequence}, "usage": e.usage(answer.Usage)}
	out.SendTyped("message_delta", dialect.WithWarnings(end, e.warnings(answer)))
	out.SendTyped("message_stop", out.Timings.AddTo(object{}))
}

func (e *events) Fail(out *dialect.Stream, f dialect.Failure) {
	if out.Started() {
		out.SendTyped("error", out.Timings.AddTo(Error(f)))
	}
}

func (e *events) Open(out *dialect.Stream, b *dialect.Block) {
	out.SendTyped("content_block_start", object{"index": b.Index, "content_block": emptyBlock(b)})
}

func (e *events) Extend(out *dialect.Stream, b *dialect.Block, more string) {
	switch {
	case b.Kind == dialect.Text:
		sendDelta(out, b, object{"type": "text_delta", "text": more})
	case b.Kind == dialect.Call:
		sendDelta(out, b, object{"type": "input_json_delta", "partial_json": more})
	case !e.sealsThinking || more == "":
		sendDelta(out, b, object{"type": "thinking_delta", "thinking": more})
	}
}

func (e *events) Close(out *dialect.Stream, b *dialect.Block) {
	if b.Kind == dialect.Reasoning {
		sendDelta(out, b, object{"type": "signature_delta", "signature": e.signature(b)})
	}
	out.SendTyped("content_block_stop", object{"index": b.Index})
}

func sendDelta(out *dialect.Stream, b *dialect.Block, delta object) {
	out.SendTyped("content_block_delta", object{"index": b.Index, "delta": delta})
}
