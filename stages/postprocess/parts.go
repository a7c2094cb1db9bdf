package postprocess

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

const whiteSpace = " \t\r\n"

// The places in an answer, in their order.
type place int

const (
	beforeReasoning place = iota
	inReasoning
	inText
	inCalls
	inHeader // of a Harmony message, which any of the three before may follow
)

// splitter sorts an answer's text into reasoning, text and tool calls. It holds back what may be the start of a marker,
// and drops the white space around markers. How the text is cut into pieces makes no difference.
type splitter struct {
	dialect *chat.Dialect
	job     *wire.Job
	opens   [][]byte // the markers that may yet start calls
	thinks  [][]byte // the markers of reasoning, where they may come after text
	// bareStarts are how calls without a marker begin, until the text has begun otherwise. They lack what the
	// first bareRead bytes of held have matched.
	bareStarts []string
	bareRead   int
	// jsonText says that the text is JSON. Calls then come instead of it, and a marker within it is part of a string.
	jsonText bool
	// forgives takes two slips of the models that write XML: a call without its opening tag, and one that ends the answer
	// while reasoning is still open. It is off under a constraint, which would not cover such calls.
	forgives bool

	harmony bool
	callee  string // of a Harmony call

	place       place
	afterMarker bool
	held        []byte
	// awaited, if set, is the one marker that can release what is held.
	awaited []byte

	functions  map[string]wire.Function // read for the first call
	callReader *constrain.CallReader

	reasoning, text []byte // not yet taken
	calls           []wire.ToolCall
}

func newSplitter(dialect *chat.Dialect, job *wire.Job, thinking generation.Thinking) *splitter {
	s := &splitter{dialect: dialect, job: job, place: inText, jsonText: job.Schema() != nil, bareStarts: generation.BareStarts(dialect.Calls, job)}
	switch thinking {
	case generation.ThinkingPossible:
		s.place = beforeReasoning
	case generation.ThinkingOpen:
		s.place, s.afterMarker = inReasoning, true
	}
	if s.harmony = dialect.Harmony && thinking != generation.ThinkingOff; s.harmony {
		s.place = inHeader
	}
	if dialect.ThinksAnywhere && thinking != generation.ThinkingOff && !s.jsonText {
		s.thinks = [][]byte{[]byte(dialect.ThinkOpen), []byte(dialect.ThinkClose)}
	}
	if job.ToolMode() != wire.ToolsNone {
		for _, marker := range dialect.Calls.Opens {
			s.opens = append(s.opens, []byte(marker))
		}
	}
	s.forgives = dialect.Calls.Notation == constrain.XML && job.ToolMode() == wire.ToolsAuto && !job.IsConstrained()
	if s.forgives {
		s.opens = append(s.opens, []byte(constrain.XMLFunction))
	}
	return s
}

// add takes whole characters.
func (s *splitter) add(piece []byte) {
	before := len(s.held)
	s.held = append(s.held, piece...)
	if !s.mayRelease(before) {
		return
	}
	s.awaited = nil
	if s.harmony {
		s.sortChannels()
		return
	}
	if s.place == beforeReasoning {
		start, open := bytes.TrimLeft(s.held, whiteSpace), []byte(s.dialect.ThinkOpen)
		if rest, found := bytes.CutPrefix(start, open); found {
			s.place, s.held, s.afterMarker = inReasoning, rest, true
		} else if !bytes.HasPrefix(open, start) {
			s.place = inText
		}
	}
	for s.sortNext() {
	}
}

// mayRelease reports whether the held text from before on can make a difference. It looks at no more than the new text
// and a marker's length, so that long text that is held back is not searched again for each token.
func (s *splitter) mayRelease(before int) bool {
	switch {
	case s.awaited != nil:
		return bytes.Contains(s.held[max(0, before-len(s.awaited)):], s.awaited)
	case before == len(s.held):
		return false
	}
	// No marker has white space, so more of that changes nothing.
	return before == 0 || len(bytes.TrimLeft(s.held[before-1:], whiteSpace)) > 0
}

// sortNext sorts held text up to the next marker of reasoning after text, and reports whether it met one.
func (s *splitter) sortNext() bool {
	closing := []byte(s.dialect.ThinkClose)
	if s.place == inReasoning && s.forgives && !bytes.Contains(s.held, closing) {
		if s.moveUntil(&s.reasoning, [][]byte{closing, s.opens[0]}) {
			s.awaited = closing // a call waits, and is reasoning if that closes after it
		}
	} else if s.place == inReasoning && s.moveUntil(&s.reasoning, [][]byte{closing}) {
		s.place, s.held, s.afterMarker = inText, bytes.TrimLeft(s.held, whiteSpace)[len(s.dialect.ThinkClose):], true
	}
	if s.place != inText || s.holdsBare() {
		return false
	}
	if s.jsonText && !mayStartWith(bytes.TrimLeft(s.held, whiteSpace), s.opens) {
		s.opens = nil
	}
	if !s.moveUntil(&s.text, slices.Concat(s.opens, s.thinks)) {
		return false
	}
	start := bytes.TrimLeft(s.held, whiteSpace)
	for i, marker := range s.thinks {
		if rest, found := bytes.CutPrefix(start, marker); found {
			s.text = append(s.text, s.held[:len(s.held)-len(start)]...) // or two words would join
			s.place, s.held, s.afterMarker = []place{inReasoning, inText}[i], rest, true
			return true
		}
	}
	s.place = inCalls
	return false
}

// mayStartWith reports whether text starts with one of the markers, or may once there is more of it.
func mayStartWith(text []byte, markers [][]byte) bool {
	return slices.ContainsFunc(markers, func(marker []byte) bool { return bytes.HasPrefix(text, marker) || bytes.HasPrefix(marker, text) })
}

// moveUntil moves held text to part, up to the white space before a marker, and reports whether it found one.
func (s *splitter) moveUntil(part *[]byte, markers [][]byte) (found bool) {
	if s.afterMarker {
		s.held = bytes.TrimLeft(s.held, whiteSpace)
		s.afterMarker = len(s.held) == 0
	}
	end := firstStop(s.held, markers)
	if found = end >= 0; !found {
		end = len(s.held) - longestStopStart(s.held, markers)
	}
	if len(markers) > 0 {
		end = len(bytes.TrimRight(s.held[:end], whiteSpace))
	}
	*part, s.held = append(*part, s.held[:end]...), s.held[end:]
	return found
}

// end releases all that was held back. What looks like a call and is not one stays text.
func (s *splitter) end() {
	switch {
	case s.place == inReasoning && s.forgives:
		if s.readCalls(string(s.held)); len(s.calls) == 0 {
			s.reasoning, s.text = append(s.reasoning, s.text...), nil
		}
	case s.place == inReasoning:
		s.reasoning = append(s.reasoning, s.held...)
	case s.harmony:
		s.endChannel()
	case s.place == inCalls && s.bareStarts != nil:
		s.readCalls(s.readBare(string(s.held)))
	case s.place == inCalls:
		s.readCalls(string(s.held))
	default:
		s.text = append(s.text, s.held...)
	}
	s.held = nil
}

// take returns what has been sorted since the last call.
func (s *splitter) take() stages.Chunk {
	chunk := stages.Chunk{Reasoning: string(s.reasoning), Text: string(s.text), ToolCalls: s.calls}
	s.reasoning, s.text, s.calls = s.reasoning[:0], s.text[:0], nil
	return chunk
}
