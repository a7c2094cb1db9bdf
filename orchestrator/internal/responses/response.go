package responses

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

type object = dialect.Object

// The values of a response's status. All but the last are an item's too.
const inProgress, completed, incomplete, failed = "in_progress", "completed", "incomplete", "failed"

// response is the answer to one request, as far as it is known.
type response struct {
	request   *dialect.Request
	createdAt int64
	model     string // as the request has it, for a pipeline without one
	// wantsSummary puts reasoning in an item's summary in place of its content.
	wantsSummary, wantsEncrypted bool
	tools                        toolbox
	settings                     object // of the request, which the response repeats
	items                        []*item
	losses                       []string // warnings of what the model wrote, and the items lack
}

func newResponse(request *dialect.Request, f *fields) *response {
	return &response{
		request: request, createdAt: time.Now().Unix(), model: dialect.ModelName(f.Model),
		tools:        toolbox{request: request, index: map[string]int{}},
		wantsSummary: f.summary() != "", wantsEncrypted: slices.Contains(f.Include, "reasoning.encrypted_content"),
	}
}

// repeat notes the settings that are in force, which are not always those that were asked for.
func (r *response) repeat(f *fields, listed []object) error {
	format := f.Text.Format
	format.Type = cmp.Or(format.Type, client.FormatText)
	if format.Type == client.FormatJSONSchema {
		format.Name = cmp.Or(format.Name, "response")
	}
	if f.Metadata == nil {
		f.Metadata = map[string]string{}
	}
	r.settings = object{
		"instructions": f.Instructions, "tools": listed, "tool_choice": r.tools.choice,
		"parallel_tool_calls": *cmp.Or(f.ParallelToolCalls, new(true)), "max_tool_calls": f.MaxToolCalls,
		"max_output_tokens": f.MaxOutputTokens, "temperature": f.Temperature, "top_p": f.TopP, "top_logprobs": f.TopLogprobs,
		"text": object{"format": format}, "reasoning": object{"effort": orNull(f.Reasoning.Effort), "summary": orNull(f.summary())},
		"metadata": f.Metadata, "user": orNull(f.User), "safety_identifier": orNull(f.SafetyIdentifier),
		"prompt_cache_key": orNull(f.PromptCacheKey), "previous_response_id": nil, "store": false, "background": false,
		"truncation": "disabled", "service_tier": "default", "access_programs": nil,
	}
	const bytesPerTool = 512 // beside the text of its definition
	r.request.KeptBytes = int64(r.tools.sizeBytes + bytesPerTool*len(r.tools.tools))
	for name, value := range r.settings { // encoded once, since every keep-alive has them
		encoded, err := wire.Marshal(value)
		if err != nil {
			return err
		}
		r.settings[name] = dialect.Encoded(encoded)
		r.request.KeptBytes += int64(cap(encoded))
	}
	return nil
}

func orNull(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// whole answers a request that is not streamed.
func (r *response) whole(answers []intake.Answer) object {
	answer := &answers[0]
	blocks := dialect.BlocksOf(&answer.Result)
	for i, block := range blocks {
		it := r.open(block)
		if block.Kind == dialect.Text {
			it.logprobs, _ = tokensOf(block.Text(), answer.Reasoning, &answer.Packed)
		}
		r.close(it, i == len(blocks)-1 && answer.FinishReason == client.FinishLength)
	}
	return r.final(answer)
}

// final is the response once its items are closed.
func (r *response) final(answer *intake.Answer) object {
	isCut := answer.FinishReason == client.FinishLength || slices.ContainsFunc(r.items, func(it *item) bool { return it.IsCut })
	r.dropCutInputs()
	body := r.snapshot(answer.Model, completed)
	if isCut {
		body["status"], body["incomplete_details"] = incomplete, object{"reason": "max_output_tokens"}
	} else {
		body["completed_at"] = time.Now().Unix()
	}
	usage := answer.Usage
	body["usage"] = object{
		"input_tokens": usage.PromptTokens, "output_tokens": usage.CompletionTokens,
		"total_tokens": usage.PromptTokens + usage.CompletionTokens,
		// The specification requires cache_write_tokens, which counts the writes that cost extra.
		"input_tokens_details":  object{"cached_tokens": usage.CachedTokens, "cache_write_tokens": 0},
		"output_tokens_details": object{"reasoning_tokens": usage.ReasoningTokens},
	}
	return dialect.WithWarnings(body, slices.Concat(answer.Warnings, r.losses))
}

// dropCutInputs leaves out a custom tool's call that never became whole. The specification gives such an item no status,
// and any string looks whole, so a client would run half of a patch or a script.
func (r *response) dropCutInputs() {
	r.items = slices.DeleteFunc(r.items, func(it *item) bool {
		isCut := it.isCustom() && it.status != completed
		if isCut {
			r.losses = append(r.losses, "output lacks a call of "+it.tool.Name+", which was cut off")
		}
		return isCut
	})
}

// snapshot is the response with its items as they are now, and without an outcome.
func (r *response) snapshot(model, status string) object {
	body := object{
		"id": r.request.ID, "object": "response", "created_at": r.createdAt, "model": cmp.Or(model, r.model), "status": status,
		"output":       dialect.ArrayOf(slices.Values(r.items), func(it *item) any { return r.describe(it) }),
		"completed_at": nil, "error": nil, "incomplete_details": nil, "usage": nil,
	}
	maps.Copy(body, r.settings)
	return body
}
