package answer

import "github.com/sluice/sluice/internal/text/chat"

// inklingMessages reads an answer in Inkling's form: a message for the reasoning, one for the text and one for each call.
func (r *reader) inklingMessages() {
	in, markers := r.in, chat.InklingMarkers()
	if r.InReasoning {
		r.inklingReasoning()
	} else if r.Continues {
		r.inklingText()
	}
	for in.has(in.next()) && !r.hasBrokenCall() {
		if in.skip(chat.InklingEnd) || in.skip(chat.InklingStart) {
			continue
		}
		start := in.at
		in.at = in.after(in.before(in.next(), chat.InklingNameEnds), whiteSpace) // a call's own object has the name that counts
		switch {
		case in.skip(chat.InklingReasoning):
			r.inklingReasoning()
		case in.skip(chat.InklingText):
			r.inklingText()
		case r.Functions != nil && in.hasAt(in.at, chat.InklingCall):
			r.callsOrTextFrom(start)
		case r.Functions != nil && in.endsWithin(in.at, markers...) && in.ending == CutOff:
			r.out.HasUnnamedCall, in.at = in.text[start] != '<', len(in.text)
		default: // text without a header, or a call in a job without tools
			in.skip(chat.InklingCall)
			r.out.Text = append(r.out.Text, in.text[start:in.at]...)
			r.inklingText()
		}
	}
	r.copyUntil(&r.out.Text)
}

func (r *reader) inklingReasoning() {
	from := r.in.at
	r.copyExactly(&r.out.Reasoning, chat.InklingMarkers())
	r.out.ReasoningSpans = append(r.out.ReasoningSpans, Span{from, r.in.at})
}

func (r *reader) inklingText() {
	in, text := r.in, &r.out.Text
	if !r.FixedText {
		r.copyExactly(text, chat.InklingMarkers())
		return
	}
	for { // a format may hold any marker, so only the one at the answer's end closes the message
		r.copyExactly(text, []string{chat.InklingEnd})
		end := in.at + len(chat.InklingEnd)
		if !in.has(end) {
			return
		}
		*text = append(*text, in.take(end)...)
	}
}

// copyExactly copies the answer to target, with all its white space, up to one of the markers.
func (r *reader) copyExactly(target *[]byte, markers []string) {
	for in := r.in; in.has(in.at) && in.markerAt(in.at, markers...) == ""; {
		*target = append(*target, in.take(in.at+1)...)
	}
}
