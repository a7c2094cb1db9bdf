package answer

import (
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
)

// namedCall reads a call that is no JSON object, from its name on.
func (r *reader) namedCall(call *Call, isMarked bool) bool {
	in, form := r.in, &r.Calls
	if form.Tags == nil || form.BeforeName == "" {
		in.at = in.next()
	}
	written := string(in.take(in.before(in.at, form.NameEnds())))
	switch {
	case !in.has(in.at):
		return false
	case form.Tags != nil:
		return r.skipTagEnd(form.AfterName) && r.name(call, r.unquoted(written), isMarked) && r.taggedArguments(call)
	case form.Gemma:
		return r.name(call, strings.TrimSpace(written), isMarked) && r.gemmaArguments(call)
	case form.ID == callform.Numbered:
		written = callform.NameInID(written)
	case form.ID == callform.NineLetters && in.hasAt(in.at, callform.IDMarker):
		in.at = in.before(in.at+len(callform.IDMarker), form.NameEnds())
	}
	isMarked = (in.skip(strings.TrimSpace(form.AfterName)) || r.skipFence()) && isMarked
	if !r.name(call, written, isMarked) {
		return false
	}
	return isMarked && in.hasAt(in.next(), r.callEnd) || r.arguments(call)
}

// gemmaArguments reads an object less its last brace. The model may slip into Python's parentheses, or leave out empty braces.
func (r *reader) gemmaArguments(call *Call) bool {
	values := r.values(&call.Arguments)
	values.isGemma = true
	for _, brackets := range []string{"{}", "()"} {
		if r.in.skip(brackets[:1]) {
			r.stream(call)
			return values.members('{', brackets[1:])
		}
	}
	return r.in.hasAt(r.in.next(), r.Calls.Close)
}

// skipCallEnd reads what the form has after a whole call's arguments, as far as the model has written it.
func (r *reader) skipCallEnd() {
	in := r.in
	in.at = in.after(in.at, whiteSpace+"}")
	if r.callEnd == "" {
		return
	}
	if i := in.after(in.at, whiteSpace+"`"); in.hasAt(i, r.callEnd) {
		in.at = in.after(i+len(r.callEnd), whiteSpace)
	} else if in.endsWithin(i, r.callEnd) {
		in.at = len(in.text)
	} else if in.markerAt(i, r.endMarkers...) != "" {
		in.at = i
	}
}
