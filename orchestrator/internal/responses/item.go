package responses

import (
	"bytes"
	"fmt"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// item is an element of a response's output.
type item struct {
	*dialect.Block
	id, status string
	logprobs   intake.Logprobs // of a message
	tool       *tool           // of a call
	reader     inputReader     // of a custom tool's call
}

func (it *item) isCustom() bool { return it.tool != nil && it.tool.Type == "custom" }

// open adds the item of a block.
func (r *response) open(block *dialect.Block) *item {
	it := &item{Block: block, status: inProgress}
	if block.Kind == dialect.Call {
		it.tool = r.tools.called(block.Name)
	}
	prefix := map[dialect.Kind]string{dialect.Reasoning: "rs_", dialect.Text: "msg_", dialect.Call: "fc_"}[block.Kind]
	if it.isCustom() {
		prefix = "ctc_"
	}
	it.id = prefix + wire.NewID()
	r.items = append(r.items, it)
	return it
}

// close gives an item its last status. atLimit says that the answer ran out of tokens here. The result is the part of a
// custom tool's input that only now is known.
func (r *response) close(it *item, atLimit bool) (rest string) {
	it.status = completed
	if it.IsCut || atLimit && it.Kind != dialect.Call {
		it.status = incomplete
	}
	if !it.isCustom() || it.IsCut {
		return ""
	}
	rest, isAll := it.reader.finish(it.Text())
	if !isAll {
		r.losses = append(r.losses, fmt.Sprintf("output[%d] lacks the arguments that the model wrote after the input", it.Index))
	}
	return rest
}

// describe returns an item as it is now. One without text has no part yet.
func (r *response) describe(it *item) object {
	body := object{"id": it.id, "status": it.status}
	var parts dialect.Array = func(yield func(any) bool) {
		if it.Text() != "" {
			yield(r.part(it))
		}
	}
	switch {
	case it.Kind == dialect.Text:
		body["type"], body["role"], body["content"] = "message", "assistant", parts
	case it.Kind == dialect.Reasoning && r.wantsSummary:
		body["type"], body["summary"] = "reasoning", parts
	case it.Kind == dialect.Reasoning:
		body["type"], body["summary"], body["content"] = "reasoning", []any{}, parts
	case it.isCustom():
		body["type"], body["input"] = "custom_tool_call", it.reader.input.String()
	default:
		body["type"], body["arguments"] = "function_call", it.Text()
	}
	if it.Kind == dialect.Reasoning && r.wantsEncrypted && it.status != inProgress {
		body["encrypted_content"] = dialect.Seal(it.Text()) // some clients send back only reasoning that has it
	}
	if it.Kind == dialect.Call {
		body["call_id"], body["name"] = it.ID, it.tool.Name
		if namespace := it.tool.namespace.Name; namespace != "" {
			body["namespace"] = namespace
		}
	}
	return body
}

// part is the one part of a message or of reasoning.
func (r *response) part(it *item) object {
	switch {
	case it.Kind == dialect.Text:
		return object{"type": "output_text", "text": it.Text(), "annotations": []any{}, "logprobs": dialect.Logprobs(it.logprobs.All())}
	case r.wantsSummary:
		return object{"type": "summary_text", "text": it.Text()}
	}
	return object{"type": "reasoning_text", "text": it.Text()}
}

// tokensOf picks the tokens that spell text from among those of the reasoning before it, of markers and of calls.
// later are those that follow. If no run of tokens spells the text, it takes them all.
func tokensOf(text, reasoning string, tokens *intake.Logprobs) (own, later intake.Logprobs) {
	var spelled []byte
	for token := range tokens.All() {
		spelled = append(spelled, token.Bytes...)
	}
	start := 0
	if i := bytes.Index(spelled, []byte(reasoning)); i >= 0 {
		start = i + len(reasoning)
	}
	i := bytes.Index(spelled[start:], []byte(text))
	if i < 0 {
		return *tokens, later
	}
	start += i
	offset := 0
	for token := range tokens.All() {
		if offset >= start+len(text) {
			later.Append([]client.Logprob{token})
		} else if offset+len(token.Bytes) > start {
			own.Append([]client.Logprob{token})
		}
		offset += len(token.Bytes)
	}
	return own, later
}
