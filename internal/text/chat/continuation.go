package chat

import (
	"errors"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// Begun is the start of an answer, which the model is to continue.
type Begun struct {
	Reasoning, Text string
	// InReasoning says that the reasoning goes on, and Reasoned that it is over, even if it was empty.
	InReasoning, Reasoned bool
}

// Reasons reports whether the model has markers for reasoning.
func (d *Dialect) Reasons() bool { return d.HasHeaders() || d.ThinkOpen != "" }

// Begin reads an assistant's message as the start of an answer. Its reasoning may also be a think block at the start of
// its content, open or closed. The result is nil if there is nothing that the model could continue.
func (d *Dialect) Begin(content, reasoning string) *Begun {
	block, hasBlock := strings.CutPrefix(strings.TrimLeftFunc(content, unicode.IsSpace), d.ThinkOpen)
	switch hasText := strings.TrimSpace(content) != ""; {
	case hasBlock && d.ThinkOpen != "":
		thought, rest, isClosed := strings.Cut(strings.TrimLeft(block, "\n"), d.ThinkClose)
		if !isClosed {
			return &Begun{Reasoning: paragraphs(reasoning, thought), InReasoning: true}
		}
		thought = strings.TrimRight(thought, "\n")
		return &Begun{Reasoning: paragraphs(reasoning, thought), Text: strings.TrimLeft(rest, "\n"), Reasoned: true}
	case hasText:
		return &Begun{Reasoning: reasoning, Text: content, Reasoned: reasoning != "" && d.Reasons()}
	case reasoning != "" && d.Reasons():
		return &Begun{Reasoning: reasoning, InReasoning: true}
	}
	return nil
}

// Header is what comes before the reasoning or the text of an answer, if the dialect has headers.
func (d *Dialect) Header(inReasoning bool) string {
	switch {
	case d.Inkling && inReasoning:
		return InklingStart + InklingReasoning
	case d.Inkling:
		return InklingStart + InklingText
	case !d.Harmony:
		return ""
	case inReasoning:
		return HarmonyChannel + "analysis" + HarmonyMessage
	}
	return HarmonyChannel + "final" + HarmonyMessage
}

// canRender reports whether the template can show the begun answer as a last message. If not, it is appended to the
// prompt for a new answer.
func (a *adapter) canRender(b *Begun) bool {
	return !b.InReasoning && (!b.Reasoned || b.Reasoning != "" && a.can.finalReasoning)
}

// lastMessage returns the begun answer, with a mark at which cutAtEnd ends the prompt.
func (a *adapter) lastMessage(b *Begun) jinja.Value {
	message := newMessage("assistant", a.input.escape(b.Text)+endMark+" ")
	if reasoning := a.input.escape(b.Reasoning); b.Reasoned {
		set(message, "reasoning_content", reasoning)
		set(message, "thinking", reasoning) // gpt-oss's name for it
	} else {
		set(message, "content", paragraphs(reasoning, contentOf(message)))
	}
	return message
}

// cutAtEnd ends the prompt after the last message's text. As in transformers, white space at its end stays only if the
// template does not trim messages, which the space after the mark shows.
func cutAtEnd(prompt string) (string, error) {
	before, after, found := strings.Cut(prompt, endMark)
	switch {
	case !found:
		return "", errors.New("continue_final_message: the chat template does not show the last message; set it to false")
	case strings.HasPrefix(after, " "):
		return before, nil
	}
	return strings.TrimRightFunc(before, unicode.IsSpace), nil
}

// appendBegun writes the begun answer in place of any reasoning that the prompt has opened, or opened and closed.
func (a *adapter) appendBegun(prompt string, b *Begun) string {
	d := &a.dialect
	prompt = strings.TrimSuffix(prompt, InklingStart) // the header has it
	end, isClosed := strings.CutSuffix(strings.TrimRight(prompt, "\n"), d.ThinkClose)
	if before, found := strings.CutSuffix(strings.TrimRight(end, "\n"), d.ThinkOpen); found {
		prompt = before
	} else if isClosed && d.ThinkClose != "" { // GLM and DeepSeek close it without opening it
		prompt = end
	} else {
		prompt += d.Calls.Lead
	}
	prompt += a.openReasoning() + a.input.escape(b.Reasoning)
	if b.InReasoning {
		return prompt
	}
	return prompt + a.closeReasoning() + a.input.escape(b.Text)
}
