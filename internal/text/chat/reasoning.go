package chat

import (
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"

	"github.com/sluice/sluice/internal/text/tokenizer"
)

// JoinReasoning reads a message's two fields for reasoning. Some clients put the same text in both.
func JoinReasoning(reasoningContent, reasoning string) string {
	if reasoning == reasoningContent {
		return reasoning
	}
	return paragraphs(reasoningContent, reasoning)
}

// keepReasoning shows the reasoning that led to the calls of the current turn. That of past turns is left to the template.
func (a *adapter) keepReasoning(messages []jinja.Value) {
	isPast := false
	for _, message := range slices.Backward(messages) {
		reasoning := text(message, "reasoning_content")
		switch {
		case callsOf(message) == nil:
			// In Harmony a turn ends with the final answer, whatever the user says before it.
			isPast = isPast || isAnswer(message) && a.dialect.Harmony || roleOf(message) == "user" && !a.dialect.Harmony
		case a.dialect.Harmony:
			a.keepChannels(message, isPast)
		case a.can.reasoning || isPast || reasoning == "":
		case a.dialect.Calls.Gemma:
			a.lead(message, a.openReasoning()+reasoning+a.closeReasoning())
		default:
			set(message, "content", paragraphs(reasoning, contentOf(message)))
		}
	}
}

// keepChannels prepares a call for gpt-oss's template. That takes either text or reasoning before a call, shows both as
// reasoning, and drops both in a past turn. Where that would lose the text, it goes on the channel for commentary.
func (a *adapter) keepChannels(message jinja.Value, isPast bool) {
	say := func(channel, words string) string {
		return HarmonyStart + "assistant" + HarmonyChannel + channel + HarmonyMessage + words + HarmonyEnd
	}
	switch reasoning, content := text(message, "reasoning_content"), contentOf(message); {
	case content == "" && reasoning != "":
		set(message, "thinking", reasoning)
	case content != "" && isPast:
		a.lead(message, say("commentary", content))
		set(message, "content", "")
	case content != "" && reasoning != "":
		a.lead(message, say("analysis", reasoning)+say("commentary", content))
		set(message, "content", "")
	}
}

// escapeThinkClose keeps a template from cutting off an answer's text before a "</think>" that it only mentions. Where the
// message has no other reasoning, the first one does end reasoning if the text starts with "<think>", or if it is the
// first or the last thing on its line.
func (a *adapter) escapeThinkClose(message jinja.Value) {
	marker, content := a.dialect.ThinkClose, contentOf(message)
	before, after, found := strings.Cut(content, marker)
	if marker == "" || !found {
		return
	}
	kept := 0
	hasReasoning := text(message, "reasoning_content") != "" && a.can.reasoning
	if !hasReasoning && (strings.HasPrefix(strings.TrimSpace(before), a.dialect.ThinkOpen) ||
		strings.HasSuffix(before, "\n") || strings.HasPrefix(after, "\n")) {
		kept = len(before) + len(marker)
	}
	set(message, "content", content[:kept]+a.hideThinkClose(content[kept:]))
}

func (a *adapter) hideThinkClose(text string) string {
	marker := a.dialect.ThinkClose
	if marker == "" {
		return text
	}
	return strings.ReplaceAll(text, marker, marker[:1]+tokenizer.EscapeMark+marker[1:])
}

// openReasoning is what the model writes before its reasoning.
func (a *adapter) openReasoning() string {
	switch d := &a.dialect; {
	case d.HasHeaders():
		return d.Header(true)
	case !a.can.linesInReasoning:
		return d.ThinkOpen
	default:
		return d.ThinkOpen + "\n"
	}
}

// closeReasoning is what the model writes between its reasoning and its text.
func (a *adapter) closeReasoning() string {
	switch d := &a.dialect; {
	case d.Harmony:
		return HarmonyEnd + HarmonyStart + "assistant" + d.Header(false)
	case d.Inkling:
		return InklingEnd + d.Header(false)
	case !a.can.linesInReasoning:
		return d.ThinkClose
	case d.ThinksAnywhere:
		return "\n" + d.ThinkClose
	default:
		return "\n" + d.ThinkClose + "\n\n"
	}
}
