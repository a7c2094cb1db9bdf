package postprocess

import (
	"bytes"
	"unicode/utf8"
)

// detokenizer turns the bytes of tokens into text that is safe to show: whole characters, and no part of a stop string.
type detokenizer struct {
	stops   [][]byte
	partial []byte // the start of a character
	held    []byte // whole characters that may be the start of a stop string
	shown   int    // the first bytes of held, which a lease's earlier job released as it ended

	tokensBeforeStop int // what is left of min_tokens
	early            int // the first bytes of held, which came too early to complete a stop string

	found string // the stop string that ended the text
}

func newDetokenizer(stops []string) *detokenizer {
	s := &detokenizer{}
	for _, stop := range stops {
		s.stops = append(s.stops, []byte(stop))
	}
	return s
}

// add takes one token's bytes and appends to out the text that they release. After a stop nothing may be added.
func (s *detokenizer) add(out, piece []byte) (_ []byte, stopped bool) {
	s.held, s.partial = appendWhole(s.held, append(s.partial, piece...))
	if s.tokensBeforeStop > 0 {
		s.tokensBeforeStop, s.early = s.tokensBeforeStop-1, len(s.held)
	}
	return s.release(out)
}

// resume takes the bytes of a token from a lease's earlier job, so that a stop string may begin in it.
func (s *detokenizer) resume(piece []byte) {
	s.add(nil, piece)
	s.shown = len(s.held)
}

// end appends all that was held back, since no more text will come.
func (s *detokenizer) end(out []byte) (_ []byte, stopped bool) {
	if len(s.partial) > 0 {
		s.held = utf8.AppendRune(s.held, utf8.RuneError)
	}
	out, stopped = s.release(out)
	return append(out, s.held[s.shown:]...), stopped
}

func (s *detokenizer) release(out []byte) (_ []byte, stopped bool) {
	if at, stop := firstStop(s.held, s.stops, s.early); at >= 0 {
		end := at
		if at < s.shown { // The client has the start of the stop string. It gets the rest, and cuts off the whole.
			end += len(stop)
		}
		out = append(out, s.held[s.shown:end]...)
		s.held, s.partial, s.shown, s.early, s.found = nil, nil, 0, 0, string(stop)
		return out, true
	}
	safe := len(s.held) - longestStopStart(s.held, s.stops)
	out = append(out, s.held[min(s.shown, safe):safe]...)
	s.held, s.shown = append(s.held[:0], s.held[safe:]...), max(0, s.shown-safe)
	s.early = max(0, s.early-safe)
	return out, false
}

// appendWhole moves the whole characters of raw to text, and leaves in raw a last one that may yet be completed.
// Each broken character becomes one U+FFFD, as Unicode recommends.
func appendWhole(text, raw []byte) (_, rest []byte) {
	rest = raw
	for utf8.FullRune(rest) {
		r, size := utf8.DecodeRune(rest)
		for r == utf8.RuneError && size < len(rest) && !utf8.FullRune(rest[:size+1]) {
			size++
		}
		text, rest = utf8.AppendRune(text, r), rest[size:]
	}
	return text, append(raw[:0], rest...)
}

// firstStop returns where the earliest stop string starts in text, or -1. It must end beyond the first bytes of text.
func firstStop(text []byte, stops [][]byte, beyond int) (first int, found []byte) {
	first = -1
	for _, stop := range stops {
		from := max(0, min(beyond, beyond-len(stop)+1))
		if at := bytes.Index(text[from:], stop); at >= 0 && (first < 0 || from+at < first) {
			first, found = from+at, stop
		}
	}
	return first, found
}

// longestStopStart returns the length of the longest end of text that some stop string starts with.
func longestStopStart(text []byte, stops [][]byte) (longest int) {
	for _, stop := range stops {
		for n := min(len(text), len(stop)); n > longest; n-- {
			if bytes.HasSuffix(text, stop[:n]) {
				longest = n
			}
		}
	}
	return longest
}
