package generation

import (
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
)

// maxGivenBytes bounds the text that a response_format continues, since that travels in the plan.
const maxGivenBytes = 32 << 10

// Begun returns the job's last message if the answer continues it, and otherwise nil.
func Begun(dialect *chat.Dialect, job *client.Job) *chat.Begun {
	if len(job.Messages) == 0 || job.ContinueFinalMessage != nil && !*job.ContinueFinalMessage {
		return nil
	}
	last := job.Messages[len(job.Messages)-1]
	if last.Role != "assistant" || strings.Trim(string(last.ToolCalls), "[] \t\r\n") != "" {
		return nil
	}
	return dialect.Begin(last.Content, chat.JoinReasoning(last.ReasoningContent, last.Reasoning))
}

// Settle handles a last message that the job's own constraints do not let the answer continue. If the job demands that,
// it is an error. Otherwise Settle returns a copy that asks for a new answer: frameworks end an agent's run by sending
// all of it again with a response_format. Any other job is returned as it is.
func (l *Language) Settle(job *client.Job, tenant string) (*client.Job, error) {
	begun, isDemanded := Begun(&l.Dialect, job), job.ContinueFinalMessage != nil && *job.ContinueFinalMessage
	var obstacle string
	switch given := l.Given(job); {
	case begun == nil && isDemanded:
		obstacle = "the last message has no text, and no reasoning that this model could go on with"
	case begun == nil || begun.InReasoning:
		return job, nil
	case job.ToolMode() == client.ToolsRequired:
		obstacle = "tool_choice forces a call, and such an answer has no text"
	case given == nil:
		return job, nil
	default:
		grammar, err := l.grammar(job, ContinuesText, tenant)
		switch {
		case err != nil:
			return nil, client.ErrInvalidJob.Withf("%v", err)
		case constrain.NewMatcher(grammar, l.trie()).AcceptText(l.Header(false)+string(given[:min(len(given), maxGivenBytes)])) != nil:
			obstacle = "no answer that follows response_format starts with the last message's text"
		case len(given) > maxGivenBytes:
			return nil, client.ErrInvalidJob.Withf("continue_final_message: with a response_format, the last message may have "+
				"up to %d bytes (found %d); leave that out, or set this to false", maxGivenBytes, len(given))
		default:
			return job, nil
		}
	}
	if isDemanded {
		return nil, client.ErrInvalidJob.Withf("continue_final_message: %s", obstacle)
	}
	anew := *job
	anew.ContinueFinalMessage = new(false)
	return &anew, nil
}

// Given returns the text that the job's response_format must take before the answer's, or nil.
func (l *Language) Given(job *client.Job) []byte {
	begun := Begun(&l.Dialect, job)
	if begun == nil || begun.Text == "" || !job.HasFormat() {
		return nil
	}
	if job.Schema() != nil {
		return []byte(strings.TrimLeft(begun.Text, " \t\r\n"))
	}
	return []byte(begun.Text)
}

// grammarStart returns the start of the answer that a continued one is the rest of.
func (l *Language) grammarStart(thinking Thinking) Thinking {
	switch {
	case !thinking.continues():
		return thinking
	case l.HasHeaders():
		return ThinkingPossible
	case thinking == ContinuesReasoning:
		return ThinkingOpen
	}
	return ThinkingClosed
}

func (t Thinking) continues() bool { return t == ContinuesReasoning || t == ContinuesText }

// skipGiven moves the answer's matcher past what the prompt already holds of the answer.
func (l *Language) skipGiven(answer *Answer) error {
	if !answer.Thinking.continues() {
		return nil
	}
	return answer.matcher.AcceptText(l.Header(answer.Thinking == ContinuesReasoning) + string(answer.Given))
}
