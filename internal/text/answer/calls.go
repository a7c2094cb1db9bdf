package answer

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/callform"
)

const (
	fence   = "```"
	letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_"
	// maxNameBytes bounds the name of a function that the job does not have.
	maxNameBytes = 256
	// maxWarnings keeps a result small, whatever the model writes.
	maxWarnings = 8
)

func (r *reader) callsOrText() bool { return r.callsOrTextFrom(r.in.at) }

// callsOrTextFrom reads a marker, its calls and their closing marker. It reports whether there was a call. If not, it makes text
// of what it has read since start, and does not search that for markers again.
func (r *reader) callsOrTextFrom(start int) bool {
	in, earlier := r.in, len(r.out.Calls)
	isMarked := slices.ContainsFunc(r.Calls.Opens, in.skip)
	isFenced := isMarked && r.skipFence()
	isMarked = isMarked && (!r.inFence || r.Constrained) // a block of code may show a call of a made-up function
	isList := !r.Calls.Bare && in.hasAt(in.next(), "[") &&
		in.markerAt(in.next(), r.callMarkers...) == "" && in.skip("[")
	for r.readCall(start, isMarked) {
		r.skipCallEnd()
		start = in.at
		next := in.after(start, whiteSpace+",;")
		if in.markerAt(next, "{", r.Calls.Head()) == "" {
			r.skipClose(isList, isFenced)
			break
		}
		in.at = next
	}
	return len(r.out.Calls) > earlier
}

// skipClose reads what may follow the last call of a marker. Any of it may be missing.
func (r *reader) skipClose(isList, isFenced bool) {
	in := r.in
	if end := in.after(in.at, whiteSpace+",;"); !in.has(end) || isList || in.markerAt(end, r.endMarkers...) != "" {
		in.at = end
	}
	in.at = in.after(in.at, whiteSpace+"]}")
	if isFenced {
		in.skip(fence)
	}
	for in.skip(r.Calls.Close) {
	}
	in.at = in.next()
	if in.endsWithin(in.at, r.Calls.Close) || r.Calls.Grouping == callform.Section && in.endsWithin(in.at, r.Calls.Head()) {
		in.at = len(in.text)
	}
}

// skipFence reads the line that opens a code fence, if that comes next.
func (r *reader) skipFence() bool {
	if !r.in.skip(fence) {
		return false
	}
	r.in.at = r.in.after(r.in.at, letters)
	return true
}

// readCall reads one call, and reports whether it is whole. A model with a form of its own may still write a JSON object.
func (r *reader) readCall(start int, isMarked bool) bool {
	in, call, isWhole := r.in, &Call{}, false
	in.ranOut = false
	switch form := &r.Calls; {
	case in.skip("{"):
		isWhole = r.jsonCall(call, isMarked)
	case form.ArgumentsKey == "" && (form.BeforeName == "" || in.skip(form.BeforeName)):
		isWhole = r.namedCall(call, isMarked)
	}
	r.endCall(call, isWhole, start, isMarked)
	return isWhole
}

// stream begins a call whose arguments have started, unless it may yet turn out to be an example in prose.
func (r *reader) stream(call *Call) {
	if r.functions.has(call.Name) && r.in.markerAt(r.in.next(), "..", "…") == "" {
		r.begin(call)
	}
}

// begin adds a call that has a name to the answer. What is added to its arguments from then on is given out.
func (r *reader) begin(call *Call) {
	if call.Name != "" && !r.hasBegun(call) {
		call.ReasoningBefore, call.TextBefore = len(r.out.Reasoning), len(r.out.Text)
		r.out.Calls = append(r.out.Calls, call)
	}
}

func (r *reader) hasBegun(call *Call) bool {
	n := len(r.out.Calls)
	return n > 0 && r.out.Calls[n-1] == call
}

// endCall settles what was read from start on. The readers of calls leave the arguments' last brace to it, so that the arguments
// of a broken call are never valid JSON.
func (r *reader) endCall(call *Call, isWhole bool, start int, isMarked bool) {
	in := r.in
	isCutOff := in.ranOut && in.ending == CutOff
	if !isWhole && isCutOff && call.Name == "" {
		call.Name = r.functions.fitting(call.Arguments) // Granite writes the name last. Nobody runs a call that is cut off.
	}
	switch {
	case isWhole:
		r.begin(call)
		if len(call.Arguments) == 0 {
			call.Arguments = []byte("{")
		}
		call.Arguments, call.IsWhole = append(call.Arguments, '}'), true
	case isCutOff && call.Name != "":
		r.begin(call)
		in.at = len(in.text)
	case isCutOff && isMarked:
		r.out.HasUnnamedCall, in.at = true, len(in.text)
	case r.hasBegun(call) && in.ranOut:
		r.warn("the model ended its answer in the middle of its call of %.64q", call.Name)
	case r.hasBegun(call):
		r.warn("the model's call of %.64q cannot be read to its end, so the rest of the answer is text", call.Name)
	default:
		r.out.Text = append(r.out.Text, in.text[start:in.at]...)
	}
}

// hasBrokenCall reports whether a call has begun and cannot end. No other call follows it.
func (r *reader) hasBrokenCall() bool {
	n := len(r.out.Calls)
	return n > 0 && !r.out.Calls[n-1].IsWhole
}

func (r *reader) warn(format string, values ...any) {
	if len(r.out.Warnings) < maxWarnings {
		r.out.Warnings = append(r.out.Warnings, fmt.Sprintf(format, values...))
	}
}

// name sets the name of a call. Without a marker, only a function of the job makes a call.
func (r *reader) name(call *Call, written string, isMarked bool) bool {
	if short := strings.TrimPrefix(written, callform.Namespace); !r.functions.has(written) && r.functions.has(short) {
		written = short
	}
	if isMarked && len(written) <= maxNameBytes || r.functions.has(written) {
		call.Name = written
	}
	return call.Name != ""
}
