package history

import (
	"regexp"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

const maxMessageBytes = 400

// All that these can match is fixed words and counts.
var (
	tooLong  = regexp.MustCompile(`^prompt is too long(: (more than )?\d{1,9} tokens > \d{1,9} maximum)?`)
	jobField = regexp.MustCompile(`^(prompt|messages|tools|tool_choice|response_format|logit_bias|stop_token_ids|` +
		`continue_final_message|chat_template_kwargs|embed\.input|embed\.dimensions|lease)\b`)
)

// publicMessage says why a job failed, in words that anybody who reads stats may see.
//
// An orchestrator's own messages are kept, since it does not read prompts and answers. A stage does, and its message can quote them in
// any form: a chat template raises what it likes, and so does a user's stage. No filter could find all such quotes. So
// a stage's message is replaced, and gives only what matches a pattern of fixed words.
func publicMessage(r *metrics.Request) string {
	if r.ErrorCode == client.ErrModelNotFound.Code { // whose message has the name that the caller gave
		return "no model suits the job"
	}
	if r.ErrorStage == "" {
		return wire.Clip(r.ErrorMessage, maxMessageBytes)
	}
	what := "failed"
	switch r.ErrorCode {
	case client.ErrContextExceeded.Code:
		if counts := tooLong.FindString(r.ErrorMessage); counts != "" {
			return r.ErrorStage + ": " + counts
		}
		what = "found the input too long"
	case client.ErrInvalidJob.Code:
		what = "refused the job"
		if field := jobField.FindString(r.ErrorMessage); field != "" {
			what += " for its " + field
		}
	case client.ErrOverloaded.Code:
		what = "had no room for the job"
	case client.ErrStreamLost.Code:
		what = "no longer had the stream"
	}
	return r.ErrorStage + " " + what + "; only the caller got its message, which may quote the job"
}
