package jobsfile

import (
	"bytes"
	"slices"
)

const windowBytes = 64 << 10

// text finds lines at any offset of a content whose lines all end in LF, so that a reader can look ahead and go back.
// Once err is set, what it returns means nothing.
type text struct {
	content *scratch
	window  []byte
	start   int64 // of the window
	err     error
}

// line is a line without its LF.
type line struct {
	start, end int64
	head       []byte // all of it, or its first windowBytes. It is valid until the next call on the text.
}

func (l line) size() int64 { return l.end - l.start }

func (l line) isWhole() bool { return int64(len(l.head)) == l.size() }

func (t *text) has(offset int64) bool { return offset < t.content.size && t.err == nil }

func (t *text) moveTo(offset int64) {
	size := int(min(windowBytes, t.content.size-offset))
	t.start, t.window = offset, slices.Grow(t.window[:0], size)[:size]
	if _, err := t.content.ReadAt(t.window, offset); err != nil {
		t.err = err
	}
}

func (t *text) lineAt(start int64) line {
	if skip := start - t.start; skip >= 0 && skip < int64(len(t.window)) {
		if head, _, found := bytes.Cut(t.window[skip:], []byte("\n")); found {
			return line{start, start + int64(len(head)), head}
		}
	}
	end := start
	for t.has(end) {
		t.moveTo(end)
		before, _, found := bytes.Cut(t.window, []byte("\n"))
		end += int64(len(before))
		if found {
			break
		}
	}
	if t.start != start {
		t.moveTo(start)
	}
	return line{start, end, t.window[:min(end-start, int64(len(t.window)))]}
}

// read returns a copy of a range.
func (t *text) read(start, end int64) []byte {
	if start >= t.start && end <= t.start+int64(len(t.window)) {
		return bytes.Clone(t.window[start-t.start : end-t.start])
	}
	all := make([]byte, end-start)
	if _, err := t.content.ReadAt(all, start); err != nil {
		t.err = err
	}
	return all
}

// countLines returns the number of LFs in a range.
func (t *text) countLines(start, end int64) (count int) {
	for start < end && t.err == nil {
		if start < t.start || start >= t.start+int64(len(t.window)) {
			t.moveTo(start)
		}
		part := t.window[start-t.start : min(end-t.start, int64(len(t.window)))]
		count += bytes.Count(part, []byte("\n"))
		start += int64(len(part))
	}
	return count
}
