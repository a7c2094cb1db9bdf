package answer

import (
	"bytes"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/text/chat"
)

// reader reads one answer. It drops the white space around markers.
type reader struct {
	*Config
	in  *input
	out *Parts

	callMarkers []string // those that start calls
	endMarkers  []string // those that show that a call is over
	callEnd     string   // the tag that ends a call within its markers, if the form has one
	functions   *functions
	// mayCallInReasoning turns false once a draft has broken off.
	mayCallInReasoning bool
	// inCode says that a backtick has opened code on the current line, and inFence that three have opened a block of code.
	inCode, inFence bool
	// unbalancedFrom is where a search for the end of a tagged value has failed, or zero. None is made from there on.
	unbalancedFrom int
}

func newReader(config *Config, in *input, out *Parts) *reader {
	r := &reader{Config: config, in: in, out: out, functions: &functions{read: config.Functions}}
	if config.Functions == nil {
		return r
	}
	if config.Inkling {
		config.Calls = chat.InklingCalls()
	}
	r.callMarkers, r.mayCallInReasoning = config.Calls.Opens, true
	if head := config.Calls.Head(); head != "" && !config.FixedText {
		r.callMarkers = append(slices.Clip(r.callMarkers), head)
	}
	r.callEnd = strings.TrimLeft(config.Calls.End, whiteSpace+"`")
	r.endMarkers = slices.Concat(r.callMarkers, []string{config.Calls.Close, config.ThinkClose, r.callEnd, chat.HarmonyEnd})
	return r
}

func (r *reader) answer() {
	if r.Harmony {
		r.messages()
		return
	}
	if r.Inkling {
		r.inklingMessages()
		return
	}
	if r.InReasoning || r.MayReason && r.in.skip(r.ThinkOpen) {
		r.reasoning()
	} else if !r.Continues && !r.FixedText && r.in.hasAt(0, r.Calls.Lead) {
		r.in.at = len(r.Calls.Lead)
	}
	r.text()
}

// text reads the rest of the answer.
func (r *reader) text() {
	in, text := r.in, &r.out.Text
	if r.callMarkers != nil && (r.InReasoning || !r.Continues) {
		r.leadingCalls()
	}
	markers := r.callMarkers
	if r.ThinksAnywhere {
		markers = slices.Concat(markers, []string{r.ThinkOpen, r.ThinkClose})
	}
	for !r.FixedText && !r.hasBrokenCall() {
		marker := r.copyUntil(text, markers...)
		switch marker {
		case "":
			return
		case r.ThinkOpen, r.ThinkClose:
			*text = append(*text, in.take(in.next())...) // or two words would join
			in.skip(marker)
			if marker == r.ThinkOpen {
				r.reasoning()
			}
			in.at = in.next()
		default:
			r.callsOrText()
			r.skipAfterCalls(r.ThinkClose)
		}
	}
	r.copyUntil(text)
}

// leadingCalls reads calls at the start of the text. Only there may they lack a marker, or stand in a code fence as a whole.
func (r *reader) leadingCalls() {
	in, start := r.in, r.in.at
	isFenced := !r.Constrained && r.skipFence()
	isCall := in.markerAt(in.next(), r.callMarkers...) != "" || r.startsBare()
	if !isCall {
		in.at = start
		return
	}
	for isCall && r.callsOrTextFrom(start) && !r.hasBrokenCall() {
		start, isCall = in.at, in.markerAt(in.at, r.callMarkers...) != ""
	}
	if isFenced {
		r.skipAfterCalls(fence)
	}
	r.skipAfterCalls(r.ThinkClose)
}

// skipAfterCalls drops a marker that comes directly after a whole call.
func (r *reader) skipAfterCalls(marker string) {
	if n := len(r.out.Calls); n > 0 && r.out.Calls[n-1].IsWhole && r.in.skip(marker) {
		r.in.at = r.in.next()
	}
}

// reasoning reads from after the marker that opens it.
func (r *reader) reasoning() {
	in, from := r.in, r.in.at
	if from > 0 || !r.Continues {
		in.at = in.next()
	}
	for {
		markers := []string{r.ThinkClose}
		if r.mayCallInReasoning {
			markers = append(markers, r.callMarkers...)
		}
		marker := r.copyUntil(&r.out.Reasoning, markers...)
		if marker != "" && marker != r.ThinkClose && r.readDraft(markers) {
			continue
		}
		r.out.ReasoningSpans = append(r.out.ReasoningSpans, Span{from, in.next()})
		in.skip(r.ThinkClose)
		in.at, r.inCode, r.inFence = in.next(), false, false
		return
	}
}

// readDraft looks at calls within reasoning. If the model goes on to think or to answer, they were a draft, which it adds to the
// reasoning. If they are the model's last word they are meant, and it reads nothing.
func (r *reader) readDraft(markers []string) (isDraft bool) {
	in, start := r.in, r.in.at
	trial := *r
	trial.out = &Parts{}
	for trial.callsOrText() && !trial.hasBrokenCall() && in.markerAt(in.at, r.callMarkers...) != "" {
	}
	written := bytes.TrimRight(in.text[start:in.at], whiteSpace)
	holdsClose := bytes.Contains(written, []byte(r.ThinkClose))
	switch {
	case len(trial.out.Calls) == 0, holdsClose && trial.unbalancedFrom != 0:
		isDraft = true
	case r.Constrained: // the grammar has covered the calls only if it let the answer end in open reasoning
		isDraft = holdsClose || !in.endsAt(in.at, Finished)
	case trial.hasBrokenCall():
		isDraft = holdsClose || !in.endsAt(in.at, CutOff)
	case in.skip(r.ThinkClose):
		isDraft = in.has(in.next())
	default:
		isDraft = trial.copyUntil(&trial.out.Text, markers...) != "" || len(trial.out.Text) > 0 && in.ending == CutOff
	}
	in.at, r.unbalancedFrom = start, trial.unbalancedFrom
	switch {
	case isDraft && holdsClose: // the draft broke off, and the trial has read beyond the reasoning
		r.mayCallInReasoning = false
	case isDraft:
		r.out.Reasoning = append(r.out.Reasoning, in.take(start+len(written))...)
	}
	return isDraft
}

// copyUntil copies the answer to target, up to the white space before one of the markers. It returns that marker, or "" at the end.
func (r *reader) copyUntil(target *[]byte, markers ...string) (marker string) {
	in := r.in
	for in.has(in.at) {
		if len(markers) == 0 {
			*target = append(*target, in.take(len(in.text))...)
			continue
		}
		i := in.next()
		if marker := in.markerAt(i, markers...); marker != "" && !r.isQuoted(i) {
			return marker
		}
		taken := in.take(min(i+1, len(in.text)))
		r.inCode = r.inCode && bytes.IndexByte(taken, '\n') < 0
		if taken[len(taken)-1] == '`' {
			r.inCode = !r.inCode
			r.inFence = r.inFence != (bytes.HasSuffix(in.text[:in.at], []byte("\n"+fence)) || string(in.text[:in.at]) == fence)
		}
		*target = append(*target, taken...)
	}
	return ""
}

// isQuoted reports whether the marker at i starts Markdown's inline code, as when a model explains its own syntax.
func (r *reader) isQuoted(i int) bool {
	before := r.in.text[:i]
	return r.inCode && !r.Constrained && bytes.HasSuffix(before, []byte("`")) && !bytes.HasSuffix(before, []byte("``"))
}
