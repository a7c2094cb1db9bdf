package client

import (
	"bytes"
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sluice/sluice/internal/wire"
)

const maxJSONDepth, minLeaseIDBytes, maxStopTokens = 64, 16, 1024

// Validate checks all that can be known without the model. An error is ErrInvalidJob.
func (j *Job) Validate() error {
	for _, err := range [...]*Error{
		j.checkLabel(),
		j.checkLease(),
		j.checkInput(),
		j.checkImages(),
		j.checkContinuation(),
		j.checkStop(),
		j.checkDate(),
		between("the length of model", new(len(j.Model)), 0, wire.MaxModelBytes),
		between("the length of cache_salt", new(len(j.CacheSalt)), 0, wire.MaxSaltBytes),
		between("the length of user", new(len(j.User)), 0, wire.MaxSaltBytes),
		between("priority", &j.Priority, -wire.MaxSeed, wire.MaxSeed),
		j.checkLength(),
		j.checkStopTokens(),
		between("temperature", j.Temperature, 0, 100),
		positive("top_p", j.TopP, 1),
		between("top_k", j.TopK, -1, math.MaxInt32),
		between("min_p", j.MinP, 0, 1),
		positive("repetition_penalty", j.RepetitionPenalty, 100),
		between("repetition_window", &j.RepetitionWindow, 0, math.MaxInt32),
		between("presence_penalty", &j.PresencePenalty, -2, 2),
		between("frequency_penalty", &j.FrequencyPenalty, -2, 2),
		between("logprobs", j.Logprobs, 0, wire.MaxLogprobs),
		between("prompt_logprobs", j.PromptLogprobs, 0, wire.MaxLogprobs),
		j.checkPromptOutput(),
		between("seed", j.Seed, 0, wire.MaxSeed),
		positive("timeout_s", j.TimeoutSeconds, wire.MaxTimeoutSeconds),
		checkJSON("tools", j.Tools, '[', "an array"),
		checkJSON("chat_template_kwargs", j.ChatTemplateKwargs, '{', "an object"),
		j.checkTools(),
		j.checkFormat(),
		j.checkLogitBias(),
		oneOf("reasoning_effort", cmp.Or(j.ReasoningEffort, "none"), "none", "minimal", "low", "medium", "high", "xhigh", "max"),
	} {
		if err != nil {
			return err
		}
	}
	return nil
}

func between[T int | int64 | float64](field string, value *T, low, high T) *Error {
	if value == nil || *value >= low && *value <= high {
		return nil
	}
	return ErrInvalidJob.Withf("%s must be from %v to %v (found %v)", field, low, high, *value)
}

func positive(field string, value *float64, high float64) *Error {
	if value == nil || *value > 0 && *value <= high {
		return nil
	}
	return ErrInvalidJob.Withf("%s must be above 0 and at most %v (found %v)", field, high, *value)
}

func oneOf(field, value string, allowed ...string) *Error {
	if slices.Contains(allowed, value) {
		return nil
	}
	return ErrInvalidJob.Withf("%s must be one of %s (found %q)", field, strings.Join(allowed, ", "), wire.Clip(value, 40))
}

func (j *Job) checkLogitBias() *Error {
	if len(j.LogitBias) > wire.MaxLogitBiases {
		return ErrInvalidJob.Withf("logit_bias has %d tokens, and the limit is %d", len(j.LogitBias), wire.MaxLogitBiases)
	}
	for token, bias := range j.LogitBias {
		if token < 0 || !(math.Abs(bias) <= 100) {
			return ErrInvalidJob.Withf("logit_bias must map token ids to numbers from -100 to 100 (found %d: %v)", token, bias)
		}
	}
	return nil
}

// checkLabel checks the fields that come back in the result.
func (j *Job) checkLabel() *Error {
	const oneLine = "%s must be one line of text, of up to %d bytes (found %q)"
	switch {
	case j.ID != "" && !wire.ValidJobID(j.ID):
		return ErrInvalidJob.Withf(oneLine, "id", wire.MaxJobIDBytes, wire.Clip(j.ID, 80))
	case j.Batch != "" && !wire.ValidBatch(j.Batch):
		return ErrInvalidJob.Withf(oneLine, "batch", wire.MaxBatchBytes, wire.Clip(j.Batch, 80))
	case len(j.Metadata) > wire.MaxMetadataBytes:
		return ErrInvalidJob.Withf("metadata has %d bytes, and the limit is %d", len(j.Metadata), wire.MaxMetadataBytes)
	case len(j.Metadata) > 0 && !json.Valid(j.Metadata):
		return ErrInvalidJob.Withf("metadata must be JSON")
	}
	return checkDepth("metadata", j.Metadata)
}

func (j *Job) checkInput() *Error {
	hasMessages := len(j.Messages) > 0
	switch {
	case j.Embed != nil || j.Rerank != nil:
		return j.checkEncoding()
	case j.Prompt.IsZero() && !hasMessages && !j.Lease.Is(wire.PassModify) && (!j.Tokenize || !j.Raw):
		return ErrInvalidJob.Withf("the prompt is empty: give prompt or messages")
	case !j.Prompt.IsZero() && hasMessages:
		return ErrInvalidJob.Withf("give prompt or messages, not both")
	case j.Raw && hasMessages:
		return ErrInvalidJob.Withf("raw needs prompt: messages always go through the chat template")
	case j.AddSpecialTokens != nil && !j.Raw && len(j.Prompt.Tokens) == 0:
		return ErrInvalidJob.Withf("add_special_tokens needs raw: in a chat, the template writes the special tokens")
	case !utf8.ValidString(j.Prompt.Text):
		return ErrInvalidJob.Withf("the prompt is not valid UTF-8")
	}
	if i := slices.IndexFunc(j.Prompt.Tokens, func(token int32) bool { return token < 0 }); i >= 0 {
		return ErrInvalidJob.Withf("prompt[%d] is %d, and a token id cannot be negative", i, j.Prompt.Tokens[i])
	}
	roles := []string{"system", "developer", "user", "assistant", "tool", "function"}
	for i, message := range j.Messages {
		if !slices.Contains(roles, message.Role) {
			return ErrInvalidJob.Withf("messages[%d].role must be one of %s (found %q)", i, strings.Join(roles, ", "),
				wire.Clip(message.Role, 40))
		}
		if err := checkJSON("messages["+strconv.Itoa(i)+"].tool_calls", message.ToolCalls, '[', "an array"); err != nil {
			return err
		}
	}
	return nil
}

func (j *Job) checkContinuation() *Error {
	switch last := len(j.Messages) - 1; {
	case j.ContinueFinalMessage == nil || !*j.ContinueFinalMessage:
	case last < 0 || j.Messages[last].Role != "assistant":
		return ErrInvalidJob.Withf("continue_final_message needs messages, the last of which is the assistant's")
	case strings.Trim(string(j.Messages[last].ToolCalls), "[] \t\r\n") != "":
		return ErrInvalidJob.Withf("continue_final_message cannot continue messages[%d], since that has tool_calls", last)
	}
	return nil
}

func (j *Job) checkStop() *Error {
	if len(j.Stop) > wire.MaxStops {
		return ErrInvalidJob.Withf("stop has %d strings, and the limit is %d", len(j.Stop), wire.MaxStops)
	}
	for i, stop := range j.Stop {
		if stop == "" || len(stop) > wire.MaxStopBytes {
			return ErrInvalidJob.Withf("stop[%d] must have 1 to %d bytes (found %d)", i, wire.MaxStopBytes, len(stop))
		}
	}
	return nil
}

func (j *Job) checkStopTokens() *Error {
	if len(j.StopTokenIDs) > maxStopTokens {
		return ErrInvalidJob.Withf("stop_token_ids has %d tokens, and the limit is %d", len(j.StopTokenIDs), maxStopTokens)
	}
	if i := slices.IndexFunc(j.StopTokenIDs, func(token int32) bool { return token < 0 }); i >= 0 {
		return ErrInvalidJob.Withf("stop_token_ids[%d] is %d, and a token id cannot be negative", i, j.StopTokenIDs[i])
	}
	return nil
}

func (j *Job) checkLength() *Error {
	least, most := 1, math.MaxInt32
	if (j.Echo || j.PromptLogprobs != nil) && j.Lease == nil { // the prompt alone is an answer
		least = 0
	}
	if j.MaxTokens != nil && j.Lease == nil { // a stream's min_tokens counts over all its passes
		most = *j.MaxTokens
	}
	return cmp.Or(between("max_tokens", j.MaxTokens, least, math.MaxInt32), between("min_tokens", &j.MinTokens, 0, most))
}

// checkPromptOutput checks the fields that ask for the prompt itself.
func (j *Job) checkPromptOutput() *Error {
	switch {
	case j.Tokenize && j.PromptLogprobs != nil:
		return ErrInvalidJob.Withf("tokenize computes nothing, so it cannot give prompt_logprobs")
	case j.Tokenize && j.Lease != nil:
		return ErrInvalidJob.Withf("tokenize computes nothing, so it cannot be part of a stream")
	case j.Lease.IsOpen() && (j.Echo || j.PromptLogprobs != nil):
		return ErrInvalidJob.Withf("echo and prompt_logprobs belong to a stream's prefill")
	}
	return nil
}

func (j *Job) checkDate() *Error {
	if j.Date == "" {
		return nil
	}
	if _, err := time.Parse(time.DateOnly, j.Date); err != nil {
		return ErrInvalidJob.Withf("date must look like 2025-01-31 (found %q)", wire.Clip(j.Date, 40))
	}
	return nil
}

// checkJSON checks a value that is passed on unread. Its depth is bounded because templates recurse into it.
func checkJSON(field string, raw json.RawMessage, opening byte, kind string) *Error {
	if len(raw) == 0 {
		return nil
	}
	if !json.Valid(raw) || bytes.TrimSpace(raw)[0] != opening {
		return ErrInvalidJob.Withf("%s must be %s", field, kind)
	}
	return checkDepth(field, raw)
}

func checkDepth(field string, raw json.RawMessage) *Error {
	depth, inString := 0, false
	for i := 0; i < len(raw); i++ {
		switch c := raw[i]; {
		case c == '\\':
			i++
		case c == '"':
			inString = !inString
		case !inString && (c == '[' || c == '{'):
			depth++
		case !inString && (c == ']' || c == '}'):
			depth--
		}
		if depth > maxJSONDepth {
			return ErrInvalidJob.Withf("%s is nested deeper than %d levels", field, maxJSONDepth)
		}
	}
	return nil
}

func (j *Job) checkLease() *Error {
	switch l := j.Lease; {
	case l == nil:
		return nil
	case !wire.ValidID(l.ID) || len(l.ID) < minLeaseIDBytes:
		return ErrInvalidJob.Withf("lease.id must be %d to %d of A-Z, a-z, 0-9, _ and -", minLeaseIDBytes, wire.MaxIDBytes)
	case l.Pass != wire.PassPrefill && l.Pass != wire.PassDecode && l.Pass != wire.PassScore && l.Pass != wire.PassModify:
		return ErrInvalidJob.Withf("lease.pass must be prefill, decode, score or modify")
	case j.ToolMode() != ToolsNone || j.HasFormat():
		return ErrInvalidJob.Withf("a stream's output is plain text: leave out response_format, and tools unless tool_choice is none")
	case l.IsOpen() && !wire.ValidID(l.Worker):
		return ErrInvalidJob.Withf("lease.worker must be the lease_worker of the stream's prefill")
	case l.Pass == wire.PassPrefill && (j.MaxTokens == nil || *j.MaxTokens != 1):
		return ErrInvalidJob.Withf("a stream's prefill must have max_tokens 1")
	case l.Pass == wire.PassDecode && len(j.Prompt.Tokens) == 0:
		return ErrInvalidJob.Withf("a stream's decode must have the tokens sampled so far as its prompt")
	}
	return nil
}
