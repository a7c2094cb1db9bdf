package chat

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/text/constrain"
)

// Dialect is how a model marks reasoning and tool calls in an answer.
type Dialect struct {
	// Calls has no Opens if the template takes tools in a form that is not known here.
	Calls CallForm
	// ThinkOpen and ThinkClose enclose reasoning. They are empty for a model that does not reason.
	ThinkOpen, ThinkClose string
	// ThinksAnywhere says that reasoning may also open after text, and that a close without an opening means nothing.
	ThinksAnywhere bool
	// Harmony says that an answer is messages on channels, as gpt-oss writes them. The other fields are then empty.
	Harmony bool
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

// CallForm is how a model writes tool calls.
type CallForm struct {
	// Opens are the markers that may start calls. The first is the one that Sluice writes.
	Opens []string
	Close string
	// Notation is that of a call between the markers.
	Notation constrain.Notation
	// List says that one marker is followed by an array of all calls. Otherwise each has its own markers.
	List bool
	// Gap is the white space that the model was trained to write inside the markers.
	Gap string
}

func taggedCalls(notation constrain.Notation) CallForm {
	return CallForm{Opens: []string{"<tool_call>"}, Close: "</tool_call>", Notation: notation, Gap: "\n"}
}

// ReadDialect tells the dialect from the text of the model's chat template. A new family adds a row here.
func ReadDialect(metadata gguf.Metadata) (d Dialect) {
	source := sourceOf(metadata)
	if strings.Contains(source, HarmonyChannel) && strings.Contains(source, HarmonyMessage) {
		return Dialect{Harmony: true}
	}
	d.ChatML = strings.Contains(source, ChatMLEnd)
	for _, row := range []struct {
		substrings string // the first row counts whose substrings are all in the template
		form       CallForm
	}{
		{"<|tool_call|>", CallForm{Opens: []string{"<tool_call>", "<|tool_call|>"}, List: true}}, // Granite 3.1 writes the first
		{"[TOOL_CALLS] [ARGS]", CallForm{Opens: []string{"[TOOL_CALLS]"}, Notation: constrain.Mistral}},
		{"[TOOL_CALLS]", CallForm{Opens: []string{"[TOOL_CALLS]"}, Notation: constrain.Mixtral, List: true}},
		{"<arg_key>", CallForm{}}, // GLM has a form of its own between the same tags
		{"<|tool_call>", CallForm{Opens: []string{"<|tool_call>"}, Close: "<tool_call|>", Notation: constrain.Gemma}},
		{"<tool_call> <function= <parameter=", taggedCalls(constrain.XML)},
		{"<tool_call>", taggedCalls(constrain.JSON)},
		{`<|start_header_id|> ipython "parameters":`, CallForm{Opens: []string{"<|python_tag|>"}, Notation: constrain.Llama}},
		{"tools", CallForm{}},
		{"", taggedCalls(constrain.JSON)}, // a template without tools is taught this form
	} {
		if !slices.ContainsFunc(strings.Fields(row.substrings), func(s string) bool { return !strings.Contains(source, s) }) {
			d.Calls = row.form
			break
		}
	}
	switch {
	case strings.Contains(source, "<channel|>"): // Gemma 4
		d.ThinkOpen, d.ThinkClose, d.ThinksAnywhere = "<|channel>thought", "<channel|>", true
	case strings.Contains(source, "<think>") || strings.Contains(source, "</think>"):
		d.ThinkOpen, d.ThinkClose = "<think>", "</think>"
	}
	return d
}

// IsMarker reports whether text is one of the dialect's markers.
func (d *Dialect) IsMarker(text string) bool {
	if d.Harmony {
		return slices.Contains([]string{HarmonyStart, HarmonyChannel, HarmonyConstrain, HarmonyMessage, HarmonyEnd}, text)
	}
	switch text {
	case "":
		return false
	case d.ThinkOpen[:strings.IndexByte(d.ThinkOpen, '>')+1], d.ThinkClose, d.Calls.Close: // a channel's name is plain text
		return true
	case constrain.GemmaQuote:
		return d.Calls.Notation == constrain.Gemma
	case constrain.MistralID, constrain.MistralArguments:
		return d.Calls.Notation == constrain.Mistral
	}
	return slices.Contains(d.Calls.Opens, text)
}
