package wire

import "fmt"

// overflowMessage refuses a prompt that passed any limit. Agents shorten their history when they recognize such an error,
// and many go by its words: Claude Code, opencode, litellm and LangChain by "prompt is too long", and LangChain in a
// stream by "exceeds the context window".
func overflowMessage(measure, limit string) string {
	return "prompt is too long: " + measure + ". That exceeds the context window: " + limit
}

// ContextMessage refuses a prompt that leaves no room for an answer. Claude Code reads the first two numbers, to tell how
// much to drop, and clients written for vLLM read the third.
func ContextMessage(promptTokens, contextTokens int) string {
	return contextMessage("", promptTokens, contextTokens)
}

// UncountedContextMessage is ContextMessage for a prompt whose tokens were counted only up to countedTokens.
func UncountedContextMessage(countedTokens, contextTokens int) string {
	return contextMessage("more than ", countedTokens, contextTokens)
}

func contextMessage(qualifier string, promptTokens, contextTokens int) string {
	return overflowMessage(fmt.Sprintf("%s%d tokens > %d maximum", qualifier, promptTokens, contextTokens-1),
		fmt.Sprintf("this model's maximum context length is %d tokens, including the answer. "+
			"Shorten the prompt, or raise --context if the model and --memory allow", contextTokens))
}

// SizeMessage refuses a prompt that passed a limit in bytes, before its tokens were counted. measure says which limit,
// and advice what to do.
func SizeMessage(measure, advice string) string {
	return overflowMessage(measure, "this server takes no larger one. "+advice)
}

// TooLargeMessage refuses a job of more than MaxJobBytes.
func TooLargeMessage(sizeBytes int) string {
	return SizeMessage(fmt.Sprintf("the job has %d bytes, and the limit is %d", sizeBytes, MaxJobBytes), "Shorten it")
}
