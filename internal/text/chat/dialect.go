package chat

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/callform"
)

// Dialect is how a model marks reasoning and tool calls in an answer.
type Dialect struct {
	// Calls has no Opens if the template takes tools in a form that is not known here.
	Calls callform.Form
	// ThinkOpen and ThinkClose enclose reasoning. They are empty for a model that does not reason.
	ThinkOpen, ThinkClose string
	// ThinksAnywhere says that reasoning may also open after text, and that a close without an opening means nothing.
	ThinksAnywhere bool
	// Harmony says that an answer is messages on channels, as gpt-oss writes them. The other fields are then empty.
	Harmony bool
	// Inkling says that it is messages of several kinds, as Inkling writes them. The other fields are then empty too.
	Inkling bool
	// ChatML says that a turn ends with ChatMLEnd.
	ChatML bool
}

// The markers of Harmony. A message is a header, HarmonyMessage, its text, and HarmonyEnd or an end token.
const (
	HarmonyStart     = "<|start|>"
	HarmonyChannel   = "<|channel|>"
	HarmonyConstrain = "<|constrain|>"
	HarmonyMessage   = "<|message|>"
	HarmonyEnd       = "<|end|>"
	// HarmonyRecipient comes before a function's name in the header of its call.
	HarmonyRecipient = "to=functions."
	// HarmonyNameEnds are the bytes at which that name ends.
	HarmonyNameEnds = " \t\r\n\f<{"
)

// ReadDialect tells the dialect from the text of the model's chat template.
func ReadDialect(metadata gguf.Metadata) (d Dialect) {
	source := sourceOf(metadata)
	if strings.Contains(source, HarmonyChannel) && strings.Contains(source, HarmonyMessage) {
		return Dialect{Harmony: true}
	}
	if strings.Contains(source, InklingStart) && strings.Contains(source, InklingText) {
		return Dialect{Inkling: true}
	}
	d.Calls, d.ChatML = callform.Of(source), strings.Contains(source, ChatMLEnd)
	switch {
	case strings.Contains(source, "<channel|>"): // Gemma 4
		d.ThinkOpen, d.ThinkClose, d.ThinksAnywhere = "<|channel>thought", "<channel|>", true
	case strings.Contains(source, "<think>") || strings.Contains(source, "</think>"):
		d.ThinkOpen, d.ThinkClose = "<think>", "</think>"
	case strings.Contains(source, "[THINK]"): // Mistral
		d.ThinkOpen, d.ThinkClose = "[THINK]", "[/THINK]"
	}
	return d
}

// HasHeaders reports whether an answer is messages, each with a header that says what it is.
func (d *Dialect) HasHeaders() bool { return d.Harmony || d.Inkling }

// IsMarker reports whether a special token is one of the dialect's markers, or a part of one.
func (d *Dialect) IsMarker(spelling string) bool {
	if d.Harmony {
		return slices.Contains([]string{HarmonyStart, HarmonyChannel, HarmonyConstrain, HarmonyMessage, HarmonyEnd}, spelling)
	}
	if d.Inkling {
		return slices.Contains(InklingMarkers(), spelling)
	}
	texts := append(d.Calls.Texts(), d.ThinkOpen, d.ThinkClose)
	return spelling != "" && slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(text, spelling) })
}
