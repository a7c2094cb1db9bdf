package jobsfile

import (
	"bytes"
	"encoding/json"
	"io"
	"iter"

	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/wire"
)

// record is the text of one job in a file that is no table.
type record struct {
	line      int
	text      []byte // nil if it is too large
	sizeBytes int64
	isJSON    bool // if not, text is a prompt
}

// maxRereads keeps the time linear: once broken values have cost this many times the file, lines alone decide.
const maxRereads = 16

// splitter cuts a text into records. It goes by lines wherever the JSON is broken, so that the damage stays local.
type splitter struct {
	text
	offset      int64
	line        int   // at offset
	inArray     bool  // which is not valid as a whole
	wastedBytes int64 // were read for values that turned out to be broken
	yield       func(record, error) bool
}

// records splits content. Comments are skipped only if hasJSON, since a prompt may start like one.
func records(content *scratch, hasJSON bool) iter.Seq2[record, error] {
	return func(yield func(record, error) bool) {
		s := splitter{text: text{content: content}, line: 1, yield: yield}
		for s.has(s.offset) {
			if !s.step(hasJSON) {
				return
			}
		}
		if s.err != nil {
			yield(record{}, s.err)
		}
	}
}

// trimLine drops white space, and the byte order mark that files joined by cat keep.
func trimLine(line []byte) []byte { return bytes.TrimSpace(charset.TrimMark(line)) }

// step reads the records that start on the current line, and reports whether more are wanted.
func (s *splitter) step(hasJSON bool) bool {
	l := s.lineAt(s.offset)
	head := trimLine(l.head)
	start := l.start + int64(bytes.Index(l.head, head))
	isOpening, isClosing := string(head) == "[", string(head) == "]"
	isBlank := len(head) == 0 && l.isWhole()
	isJSON := opensJSON(head) || s.inArray && !isComment(head)
	isSkipped := isBlank || hasJSON && isComment(head)
	if isOpening || opensArray(head) {
		if end, ok := s.endOfValid(start, readArray); ok {
			return s.items(start, end)
		}
	}
	end, wantsMore := l.end, true
	switch {
	case isOpening || s.inArray && isClosing:
		s.inArray = isOpening
	case isSkipped:
	case isJSON:
		end = s.endOfValue(start, l)
		wantsMore = s.emit(start, end, true)
	default:
		wantsMore = s.emit(l.start, end, false)
	}
	s.skipTo(end + 1)
	return wantsMore
}

func (s *splitter) skipTo(offset int64) {
	s.line += s.countLines(s.offset, offset)
	s.offset = offset
}

func (s *splitter) emit(start, end int64, isJSON bool) bool {
	r := record{line: s.line, sizeBytes: end - start, isJSON: isJSON}
	if r.sizeBytes <= wire.MaxJobBytes {
		r.text = trimLine(s.read(start, end))
		if isJSON {
			r.text = bytes.TrimRight(r.text, ", \t\n")
		}
		if len(r.text) == 0 {
			return true
		}
	}
	return s.err != nil || s.yield(r, nil)
}

func opensJSON(line []byte) bool { return bytes.HasPrefix(line, []byte("{")) || opensArray(line) }

// opensArray tells an array of jobs from a prompt such as "[INST] Hi".
func opensArray(text []byte) bool {
	rest, ok := bytes.CutPrefix(text, []byte("["))
	rest = bytes.TrimSpace(rest)
	return ok && len(rest) > 0 && (rest[0] == '{' || rest[0] == '"' || string(rest) == "]")
}

// isComment includes the fence that comes along when jobs are copied from Markdown.
func isComment(line []byte) bool {
	return bytes.HasPrefix(line, []byte("#")) || bytes.HasPrefix(line, []byte("//")) || bytes.HasPrefix(line, []byte("```"))
}

// endOfValue returns the end of the last line of the JSON value at start, which is on the line first. A broken value
// goes by indentation, so that its lines are one bad job, and are not run as prompts.
func (s *splitter) endOfValue(start int64, first line) int64 {
	indentOf := func(line []byte) int { return len(line) - len(bytes.TrimLeft(line, " \t")) }
	first = s.lineAt(first.start)
	indent, opensArray := indentOf(first.head), bytes.HasPrefix(trimLine(first.head), []byte("["))
	if first.isWhole() && json.Valid(bytes.TrimRight(trimLine(first.head), ",")) {
		return first.end
	}
	if end, ok := s.endOfValid(start, (*decoder).skipValue); ok {
		return end
	}
	end := first.end
	for offset := end + 1; s.has(offset); {
		l := s.lineAt(offset)
		switch head := bytes.TrimSpace(l.head); {
		case len(head) == 0:
		case indentOf(l.head) > indent, head[0] == '"':
			end = l.end
		case head[0] == '}', head[0] == ']' && opensArray:
			return l.end
		default:
			return end
		}
		offset = l.end + 1
	}
	return end
}

// endOfValid returns the end of the line on which the value at start ends, if read finds it valid and no text follows it.
func (s *splitter) endOfValid(start int64, read func(*decoder) error) (end int64, ok bool) {
	if s.wastedBytes > maxRereads*(s.content.size+windowBytes) {
		return 0, false
	}
	d := newDecoder(s.content, start)
	if read(d) == nil {
		if rest := s.lineAt(start + d.InputOffset()); rest.isWhole() && len(bytes.Trim(rest.head, ", \t")) == 0 {
			return rest.end, true
		}
	}
	readBytes, _ := d.section.Seek(0, io.SeekCurrent) // which cannot fail
	s.wastedBytes += readBytes
	return 0, false
}

// items emits those of the valid array at start, and goes on after end.
func (s *splitter) items(start, end int64) bool {
	d := newDecoder(s.content, start)
	_, err := d.Token()
	for err == nil && d.More() {
		if err = d.skipValue(); err == nil {
			itemEnd := start + d.InputOffset()
			itemStart := itemEnd - int64(d.last)
			s.skipTo(itemStart)
			if !s.emit(itemStart, itemEnd, true) {
				return false
			}
		}
	}
	if err != nil {
		s.err = err
	}
	s.skipTo(end + 1)
	return true
}

func readArray(d *decoder) error {
	_, err := d.Token()
	for err == nil && d.More() {
		err = d.skipValue()
	}
	if err == nil {
		_, err = d.Token()
	}
	return err
}

// decoder reads JSON values that are no larger than a job.
type decoder struct {
	*json.Decoder
	section *io.SectionReader
	source  *io.LimitedReader
	last    valueSize
}

// valueSize takes any JSON value, and keeps its size in bytes.
type valueSize int

func (v *valueSize) UnmarshalJSON(value []byte) error {
	*v = valueSize(len(value))
	return nil
}

func newDecoder(content *scratch, start int64) *decoder {
	section := io.NewSectionReader(content, start, content.size-start)
	source := &io.LimitedReader{R: section, N: wire.MaxJobBytes}
	return &decoder{Decoder: json.NewDecoder(source), section: section, source: source}
}

func (d *decoder) skipValue() error {
	d.source.N = wire.MaxJobBytes + windowBytes
	err := d.Decode(&d.last)
	d.source.N = wire.MaxJobBytes
	return err
}
