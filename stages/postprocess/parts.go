package postprocess

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/answer"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

// splitterConfig says what the answer to a job may hold.
func splitterConfig(dialect chat.Dialect, job *client.Job, thinking generation.Thinking) answer.Config {
	config := answer.Config{
		Dialect: dialect, Constrained: parse.IsConstrained(job), FixedText: job.HasFormat(),
		BareStarts:  generation.BareStarts(dialect.Calls, job),
		MayReason:   thinking == generation.ThinkingPossible,
		InReasoning: thinking == generation.ThinkingOpen || thinking == generation.ContinuesReasoning,
		Continues:   thinking == generation.ContinuesText || thinking == generation.ContinuesReasoning,
	}
	if thinking == generation.ThinkingOff {
		config.Harmony, config.Inkling, config.ThinksAnywhere, config.Calls.Lead = false, false, false, ""
	}
	if job.ToolMode() != client.ToolsNone {
		config.Functions = func() map[string]json.RawMessage { return schemasOf(job) }
	}
	return config
}

func schemasOf(job *client.Job) map[string]json.RawMessage {
	functions, _ := wire.Functions(job.Tools) // the job is valid
	schemas := make(map[string]json.RawMessage, len(functions))
	for _, function := range slices.Backward(functions) { // the first of a name counts
		schemas[function.Name] = function.Parameters
	}
	return schemas
}

// chunker makes chunks of what a splitter adds to its parts, in the order in which the model wrote it.
type chunker struct {
	parts *answer.Parts
	job   *client.Job
	// request makes the ids of calls differ from those of other turns, even if the jobs have one id, and survives a failover.
	request string

	reasoning, text int // bytes given out
	calls           int // whole ones given out
	open            *openCall

	// refusal, once set, says why the answer must end before the model ends it.
	refusal string
}

// openCall is the call that is being written.
type openCall struct {
	id string
	// counted is how much of the arguments escapedBytes covers, and given how much has gone out in fragments.
	counted, escapedBytes, given int
	isAnnounced                  bool
}

// take returns at least one chunk. A job that does not stream gets fragments only of a call that stays partial.
func (c *chunker) take(isLast bool) (chunks []stages.Chunk) {
	for c.calls < len(c.parts.Calls) && c.refusal == "" {
		call := c.parts.Calls[c.calls]
		chunk := c.takeText(call.ReasoningBefore, call.TextBefore)
		c.takeCall(&chunk, call, isLast)
		chunks = append(chunks, chunk)
		if c.open != nil {
			break
		}
	}
	if c.refusal == "" {
		chunk := c.takeText(len(c.parts.Reasoning), len(c.parts.Text))
		if chunks == nil || !chunk.IsEmpty() {
			chunks = append(chunks, chunk)
		}
	}
	if chunks == nil {
		return []stages.Chunk{{}}
	}
	return chunks
}

func (c *chunker) takeText(reasoning, text int) stages.Chunk {
	reasoning, text = max(reasoning, c.reasoning), max(text, c.text)
	chunk := stages.Chunk{Reasoning: string(c.parts.Reasoning[c.reasoning:reasoning]), Text: string(c.parts.Text[c.text:text])}
	c.reasoning, c.text = reasoning, text
	return chunk
}

func (c *chunker) takeCall(chunk *stages.Chunk, call *answer.Call, isLast bool) {
	if c.calls > 0 && parse.OneToolCall(c.job) {
		c.refusal = fmt.Sprintf("parallel_tool_calls is false, so the answer ends before the model's second call, of %.64q", call.Name)
		return
	}
	if c.open == nil {
		id := fmt.Sprintf("call_%016x", xxh3.HashStringSeed(c.request+" "+c.job.ID, uint64(c.calls)))
		c.open = &openCall{id: id, escapedBytes: len(call.Name)}
	}
	open, name := c.open, call.Name
	fits := open.count(call.Arguments)
	if !fits {
		c.refusal = fmt.Sprintf("the call of %.64q is cut off at the limit of %d bytes for one call", name, wire.MaxToolCallBytes)
	}
	isWhole := fits && call.IsWhole
	if (c.job.Stream || !fits || isLast && !isWhole) && (!open.isAnnounced || open.given < open.counted) {
		fragment := client.ToolCallDelta{Index: c.calls, Arguments: string(call.Arguments[open.given:open.counted])}
		if !open.isAnnounced {
			fragment.ID, fragment.Name = open.id, name
		}
		chunk.ToolCallDeltas, open.given, open.isAnnounced = []client.ToolCallDelta{fragment}, open.counted, true
	}
	if isWhole {
		function := client.FunctionCall{Name: name, Arguments: string(call.Arguments)}
		chunk.ToolCalls = []client.ToolCall{{ID: open.id, Type: "function", Function: function}}
		c.calls, c.open = c.calls+1, nil
	}
}

// count takes in as much of the arguments as the limit allows, and reports whether that is all of them.
func (o *openCall) count(arguments []byte) (fits bool) {
	for o.counted < len(arguments) {
		character, size := utf8.DecodeRune(arguments[o.counted:])
		o.escapedBytes += size
		if strings.ContainsRune("\"\\\t\r\n\u2028\u2029", character) { // all that JSON escapes in a text that is JSON itself
			o.escapedBytes += size
		}
		if o.escapedBytes > wire.MaxToolCallBytes {
			return false
		}
		o.counted += size
	}
	return true
}

// hasPartialCall reports whether the answer ends in the middle of a call.
func (c *chunker) hasPartialCall() bool {
	return c.open != nil || c.refusal == "" && c.parts.HasUnnamedCall
}
