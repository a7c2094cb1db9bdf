package responses

import (
	"net/http"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// events streams a response.
type events struct {
	*response
	blocks  dialect.Blocks
	sent    int // the next sequence number
	atLimit bool
	// pending are the tokens whose text has not come yet, and reasoning is that of the delta at hand.
	pending   intake.Logprobs
	reasoning string
}

func newEvents(r *response) *events {
	e := &events{response: r}
	e.blocks.Writer = e
	return e
}

func (e *events) send(out *dialect.Stream, name string, data object) {
	data["sequence_number"] = e.sent
	e.sent++
	out.SendTyped(name, data)
}

// KeepAlive repeats the output so far, since some clients replace theirs with that of any response that they get.
func (e *events) KeepAlive(out *dialect.Stream) {
	if e.sent == 0 {
		e.send(out, "response.created", object{"response": e.snapshot(out.Model, inProgress)})
	}
	e.send(out, "response.in_progress", object{"response": e.snapshot(out.Model, inProgress)})
}

func (e *events) begin(out *dialect.Stream) {
	if e.sent == 0 {
		e.KeepAlive(out)
	}
}

func (e *events) Next(out *dialect.Stream, event intake.Event) {
	e.begin(out)
	d := &event.Delta
	e.pending.Append(d.Logprobs)
	e.reasoning = d.Reasoning
	e.blocks.Add(out, d)
	if d.Text == "" && len(d.Reasoning)+len(d.ToolCallDeltas)+len(d.ToolCalls) > 0 {
		e.pending.Truncate(0)
	}
}

func (e *events) End(out *dialect.Stream, answers []intake.Answer) {
	e.begin(out)
	e.atLimit = answers[0].FinishReason == client.FinishLength
	e.blocks.End(out)
	body := out.Timings.AddTo(e.final(&answers[0]))
	name := "response.completed"
	if body["status"] == incomplete {
		name = "response.incomplete"
	}
	e.send(out, name, object{"response": body})
}

// Fail sends two events. OpenAI's clients raise an error only for one with the key "error", and Codex decides by the
// code in response.failed whether to try again.
func (e *events) Fail(out *dialect.Stream, f dialect.Failure) {
	if !out.Started() {
		return
	}
	event := dialect.OpenAIError(f)
	event["code"], event["message"], event["param"] = f.Code, f.Message, f.Param()
	e.send(out, "error", event)

	code := "server_error"
	switch {
	case f.Code == dialect.CodeContextExceeded:
		code = f.Code
	case f.Status == http.StatusBadRequest:
		code = "invalid_prompt"
	case f.Status == http.StatusTooManyRequests:
		code = "rate_limit_exceeded"
	}
	for _, it := range e.items {
		if it.status == inProgress {
			it.status = incomplete
		}
	}
	e.dropCutInputs()
	body := out.Timings.AddTo(e.snapshot(out.Model, failed))
	body["error"] = object{"code": code, "message": f.Message}
	e.send(out, "response.failed", object{"response": dialect.WithWarnings(body, e.losses)})
}

// shape says how the events of one type of item are named.
type shape struct {
	text  string // their names end in ".delta" and ".done"
	field string // has the whole text in the last of those
	part  string // their names end in ".added" and ".done"; a call has none
	index string // of the part
}

func (e *events) shapeOf(it *item) shape {
	switch {
	case it.Kind == dialect.Text:
		return shape{"response.output_text", "text", "response.content_part", "content_index"}
	case it.Kind == dialect.Reasoning && e.wantsSummary:
		return shape{"response.reasoning_summary_text", "text", "response.reasoning_summary_part", "summary_index"}
	case it.Kind == dialect.Reasoning:
		return shape{"response.reasoning_text", "text", "response.content_part", "content_index"}
	case it.isCustom():
		return shape{text: "response.custom_tool_call_input", field: "input"}
	}
	return shape{text: "response.function_call_arguments", field: "arguments"}
}

// sendWithin sends an event about the inside of an item.
func (e *events) sendWithin(out *dialect.Stream, it *item, name string, data object) {
	data["item_id"], data["output_index"] = it.id, it.Index
	if index := e.shapeOf(it).index; index != "" {
		data[index] = 0
	}
	e.send(out, name, data)
}

func (e *events) Open(out *dialect.Stream, block *dialect.Block) {
	it := e.open(block)
	e.send(out, "response.output_item.added", object{"output_index": it.Index, "item": e.describe(it)})
	if part := e.shapeOf(it).part; part != "" {
		e.sendWithin(out, it, part+".added", object{"part": e.part(it)})
	}
}

func (e *events) Extend(out *dialect.Stream, block *dialect.Block, more string) {
	it := e.items[block.Index]
	if it.isCustom() {
		more = it.reader.read(it.Text())
	}
	e.sendDelta(out, it, more)
}

func (e *events) sendDelta(out *dialect.Stream, it *item, more string) {
	if more == "" {
		return
	}
	data := object{"delta": more}
	if it.Kind == dialect.Text {
		var own intake.Logprobs
		own, e.pending = tokensOf(more, e.reasoning, &e.pending)
		data["logprobs"] = dialect.Logprobs(own.All())
		sizeBytes := it.logprobs.SizeBytes()
		it.logprobs.Append(slices.Collect(own.All())) // the last events repeat them
		out.Hold(it.logprobs.SizeBytes() - sizeBytes)
	}
	e.sendWithin(out, it, e.shapeOf(it).text+".delta", data)
}

func (e *events) Close(out *dialect.Stream, block *dialect.Block) {
	it := e.items[block.Index]
	e.sendDelta(out, it, e.close(it, e.atLimit))
	if it.IsCut { // Codex runs any call that it is told is done, whatever its status
		return
	}
	shape := e.shapeOf(it)
	done := object{shape.field: it.Text()}
	switch {
	case it.Kind == dialect.Text:
		done["logprobs"] = dialect.Logprobs(it.logprobs.All())
	case it.isCustom():
		done[shape.field] = it.reader.input.String()
	case it.Kind == dialect.Call:
		done["name"] = it.tool.Name
	}
	e.sendWithin(out, it, shape.text+".done", done)
	if shape.part != "" {
		e.sendWithin(out, it, shape.part+".done", object{"part": e.part(it)})
	}
	e.send(out, "response.output_item.done", object{"output_index": it.Index, "item": e.describe(it)})
}
