package postprocess

import (
	"bytes"
	"slices"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/constrain"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/internal/generation"
)

const whiteSpace = " \t\r\n"

// section is where in an answer the splitter is.
type section int

const (
	beforeReasoning section = iota
	inReasoning
	inText
	inCalls
	inHeader // of a Harmony message, which any of the three before may follow
)

// splitter splits an answer's text into reasoning, text and tool calls. It holds back what may be the start of a marker,
// and drops the white space around markers. How the text is cut into pieces makes no difference.
type splitter struct {
	dialect      *chat.Dialect
	job          *client.Job
	callMarkers  [][]byte // the markers that may yet start calls
	thinkMarkers [][]byte // the markers of reasoning, where they may come after text
	// bareStarts are how calls without a marker begin, until the text has begun otherwise. They lack what the
	// first bareRead bytes of held have matched.
	bareStarts []string
	bareRead   int
	// jsonText says that the text is JSON. Calls then come instead of it, and a marker within it is part of a string.
	jsonText bool
	// lenient accepts two mistakes of the models that write XML: a call without its opening tag, and one that ends the answer
	// while reasoning is still open. It is off under a constraint, which would not cover such calls.
	lenient bool

	harmony bool
	callee  string // of a Harmony call

	section     section
	afterMarker bool
	held        []byte
	// awaited, if set, is the one marker that can release what is held.
	awaited []byte

	functions  map[string]wire.Function // read for the first call
	callReader *constrain.CallReader

	reasoning, text []byte // not yet taken
	calls           []client.ToolCall
}

func newSplitter(dialect *chat.Dialect, job *client.Job, thinking generation.Thinking) *splitter {
	s := &splitter{dialect: dialect, job: job, section: inText, jsonText: job.HasFormat()}
	s.bareStarts = generation.BareStarts(dialect.Calls, job)
	switch thinking {
	case generation.ThinkingPossible:
		s.section = beforeReasoning
	case generation.ThinkingOpen:
		s.section, s.afterMarker = inReasoning, true
	}
	if dialect.Harmony && thinking != generation.ThinkingOff {
		s.harmony, s.section = true, inHeader
	}
	if dialect.ThinksAnywhere && thinking != generation.ThinkingOff && !s.jsonText {
		s.thinkMarkers = [][]byte{[]byte(dialect.ThinkOpen), []byte(dialect.ThinkClose)}
	}
	if job.ToolMode() != client.ToolsNone {
		for _, marker := range dialect.Calls.Opens {
			s.callMarkers = append(s.callMarkers, []byte(marker))
		}
	}
	s.lenient = dialect.Calls.Notation == constrain.XML && job.ToolMode() == client.ToolsAuto && !parse.IsConstrained(job)
	if s.lenient {
		s.callMarkers = append(s.callMarkers, []byte(constrain.XMLFunction))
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
		s.splitChannels()
		return
	}
	if s.section == beforeReasoning {
		start, open := bytes.TrimLeft(s.held, whiteSpace), []byte(s.dialect.ThinkOpen)
		if rest, found := bytes.CutPrefix(start, open); found {
			s.section, s.held, s.afterMarker = inReasoning, rest, true
		} else if !bytes.HasPrefix(open, start) {
			s.section = inText
		}
	}
	for s.splitNext() {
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

// splitNext splits held text up to the next marker of reasoning after text, and reports whether it met one.
func (s *splitter) splitNext() bool {
	closing := []byte(s.dialect.ThinkClose)
	if s.section == inReasoning && s.lenient && !bytes.Contains(s.held, closing) {
		if s.moveUntil(&s.reasoning, [][]byte{closing, s.callMarkers[0]}) {
			s.awaited = closing // a call waits, and is reasoning if that closes after it
		}
	} else if s.section == inReasoning && s.moveUntil(&s.reasoning, [][]byte{closing}) {
		s.section, s.held, s.afterMarker = inText, bytes.TrimLeft(s.held, whiteSpace)[len(s.dialect.ThinkClose):], true
	}
	if s.section != inText || s.holdsBare() {
		return false
	}
	if s.jsonText && !mayStartWith(bytes.TrimLeft(s.held, whiteSpace), s.callMarkers) {
		s.callMarkers = nil
	}
	if !s.moveUntil(&s.text, slices.Concat(s.callMarkers, s.thinkMarkers)) {
		return false
	}
	start := bytes.TrimLeft(s.held, whiteSpace)
	for i, marker := range s.thinkMarkers {
		if rest, found := bytes.CutPrefix(start, marker); found {
			s.text = append(s.text, s.held[:len(s.held)-len(start)]...) // or two words would join
			s.section, s.held, s.afterMarker = []section{inReasoning, inText}[i], rest, true
			return true
		}
	}
	s.section = inCalls
	return false
}

// mayStartWith reports whether text starts with one of the markers, or may once there is more of it.
func mayStartWith(text []byte, markers [][]byte) bool {
	return slices.ContainsFunc(markers, func(m []byte) bool { return bytes.HasPrefix(text, m) || bytes.HasPrefix(m, text) })
}

// moveUntil moves held text to target, up to the white space before a marker, and reports whether it found one.
func (s *splitter) moveUntil(target *[]byte, markers [][]byte) (found bool) {
	if s.afterMarker {
		s.held = bytes.TrimLeft(s.held, whiteSpace)
		s.afterMarker = len(s.held) == 0
	}
	end := firstStop(s.held, markers)
	found = end >= 0
	if !found {
		end = len(s.held) - longestStopStart(s.held, markers)
	}
	if len(markers) > 0 {
		end = len(bytes.TrimRight(s.held[:end], whiteSpace))
	}
	*target, s.held = append(*target, s.held[:end]...), s.held[end:]
	return found
}

// end releases all that was held back. What looks like a call and is not one stays text.
func (s *splitter) end() {
	switch {
	case s.section == inReasoning && s.lenient:
		s.readCalls(string(s.held))
		if len(s.calls) == 0 {
			s.reasoning, s.text = append(s.reasoning, s.text...), nil
		}
	case s.section == inReasoning:
		s.reasoning = append(s.reasoning, s.held...)
	case s.harmony:
		s.endChannel()
	case s.section == inCalls && s.bareStarts != nil:
		s.readCalls(s.readBare(string(s.held)))
	case s.section == inCalls:
		s.readCalls(string(s.held))
	default:
		s.text = append(s.text, s.held...)
	}
	s.held = nil
}

// take returns what has been split off since the last call.
func (s *splitter) take() stages.Chunk {
	chunk := stages.Chunk{Reasoning: string(s.reasoning), Text: string(s.text), ToolCalls: s.calls}
	s.reasoning, s.text, s.calls = s.reasoning[:0], s.text[:0], nil
	return chunk
}
