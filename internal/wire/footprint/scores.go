package footprint

import "github.com/sluice/sluice/client"

// templateTokens is room for what a chat template adds of its own, such as a default system message.
const templateTokens = 2048

// ScoreBytes is the most memory that the log-probabilities of a valid job's prompt take in a worker.
func ScoreBytes(j *client.Job) int64 {
	if j.PromptLogprobs == nil {
		return 0
	}
	tokens := len(j.Prompt.Tokens)
	if tokens == 0 { // a token has a byte at least
		tokens = templateTokens + len(j.Prompt.Text) + len(j.Tools) + len(j.ChatTemplateKwargs)
	}
	for _, m := range j.Messages {
		const markerTokens = 16
		tokens += markerTokens + len(m.Content) + len(m.Name) + len(m.ReasoningContent) + len(m.Reasoning) + len(m.ToolCalls)
	}
	const bytesPerScore, bytesPerAlternative = 12, 8
	return int64(tokens) * int64(bytesPerScore+bytesPerAlternative**j.PromptLogprobs)
}
