package answer

import (
	"regexp"
	"strings"

	"github.com/sluice/sluice/internal/text/chat"
)

const analysisHeader = chat.HarmonyChannel + "analysis"

var (
	recipientPattern = regexp.MustCompile(`to=([^\s<]+)`)
	// headerPattern matches the words that a header may have.
	headerPattern = regexp.MustCompile(`^(\s|<\|\w+\|>|(assistant|analysis|commentary|final|json)\b|to=[^\s<]+)*`)
)

// messages reads an answer in gpt-oss's Harmony form: messages, each of which has a header that says what it is.
func (r *reader) messages() {
	in := r.in
	switch {
	case r.InReasoning:
		r.body(analysisHeader)
	case r.Continues || in.markerAt(in.next(), "<|", "to=") == "": // the model may leave out the header
		r.body("")
	}
	for in.has(in.next()) && !r.hasBrokenCall() {
		var written []byte
		marker := r.copyUntil(&written, chat.HarmonyMessage, chat.HarmonyEnd, "{")
		header := string(written)
		call := &Call{Name: r.callee(header)}
		if marker == "" && in.ending == CutOff {
			r.begin(call)
			return
		}
		if !in.skip(chat.HarmonyMessage) && call.Name == "" { // the message has run into its header
			target := r.channel(header)
			*target = append(*target, header[len(headerPattern.FindString(header)):]...)
		}
		if call.Name != "" {
			r.harmonyCall(call)
			header = ""
		}
		r.body(header)
	}
	r.copyUntil(&r.out.Text)
}

// channel returns where the text of a message goes.
func (r *reader) channel(header string) *[]byte {
	if strings.Contains(header, analysisHeader) {
		return &r.out.Reasoning
	}
	return &r.out.Text
}

// body reads the text of a message, and its end.
func (r *reader) body(header string) {
	in, target, from := r.in, r.channel(header), r.in.at
	if r.FixedText && target == &r.out.Text {
		r.copyUntil(target)
		return
	}
	r.copyUntil(target, chat.HarmonyEnd)
	if target == &r.out.Reasoning {
		r.out.ReasoningSpans = append(r.out.ReasoningSpans, Span{from, in.next()})
	}
	in.skip(chat.HarmonyEnd)
}

// callee returns the function that a header names, or "". The model may leave out "functions.", or the space before "json".
func (r *reader) callee(header string) string {
	if r.Functions == nil {
		return ""
	}
	callee := ""
	for _, match := range recipientPattern.FindAllStringSubmatch(header, -1) {
		name, isMarked := strings.CutPrefix(match[0], chat.HarmonyRecipient)
		if !isMarked {
			name = match[1]
		}
		if short := strings.TrimSuffix(name, "json"); !r.functions.has(name) && r.functions.has(short) {
			name = short
		}
		if isMarked && len(name) <= maxNameBytes || r.functions.has(name) {
			callee = name
		}
	}
	return callee
}

// harmonyCall reads a message to a function. An empty one has no arguments.
func (r *reader) harmonyCall(call *Call) {
	in, start := r.in, r.in.at
	in.ranOut = false
	isWhole := r.values(nil).isOver(in.next(), true) || r.arguments(call)
	r.endCall(call, isWhole, start, true)
	if isWhole {
		in.at = in.after(in.at, whiteSpace+"]}")
	}
}
