package generation

import (
	"encoding/json"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
)

// inklingAnswer matches a message of reasoning, if there is one, and then one of text, those of calls, or both.
func inklingAnswer(b *constrain.Builder, job *client.Job, functions []wire.Function) constrain.Node {
	another := func(next constrain.Node) constrain.Node { return b.Text(chat.InklingStart, next) }
	free := func(kind string, next constrain.Node) constrain.Node {
		// Every other marker would end the message for the reader. Their common starts take fewer nodes than they would.
		markers := constrain.Markers{chat.InklingEnd: next, "<|message_": constrain.Never, "<|content_": constrain.Never}
		return b.Text(kind, b.Until(markers, constrain.Never))
	}
	rest := constrain.Never
	if job.ToolMode() != client.ToolsNone {
		call := func(next constrain.Node) constrain.Node { return inklingCall(b, job, functions, next) }
		rest = b.List(1, mostCalls(job), call, another, constrain.End)
	}
	mayAnswer := job.ToolMode() != client.ToolsRequired
	if mayAnswer && job.HasFormat() {
		rest = b.Either(rest, b.Text(chat.InklingText, formatted(b, job, nil, b.Text(chat.InklingEnd, constrain.End))))
	} else if mayAnswer {
		rest = b.Either(rest, free(chat.InklingText, b.Either(constrain.End, another(rest))))
	}
	first := b.Either(rest, free(chat.InklingReasoning, another(rest)))
	return b.Either(first, another(first))
}

// inklingCall matches the message of a call, from after its start. Some models leave the name out of the header.
func inklingCall(b *constrain.Builder, job *client.Job, functions []wire.Function, next constrain.Node) constrain.Node {
	form := chat.InklingCalls()
	end := b.Text(form.Close, next)
	return anyFunction(b, job, functions, "", func(name, schemaName string, parameters json.RawMessage) constrain.Node {
		call := b.SharedText(chat.InklingCall, b.Call(&form, name, schemaName, parameters, end))
		if strings.ContainsAny(name, chat.InklingNameEnds) {
			return call
		}
		return b.Either(call, b.Text(name, call))
	})
}
