package charset

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const replacement = "\ufffd"

// decoder is unicode.BOMOverride, but writes invalid UTF-8 for bytes that do not decode, which the checker refuses.
// x/text writes U+FFFD for those, which a good text may hold too.
type decoder struct {
	transform.Transformer
	genuine []byte // U+FFFD in the text's encoding; empty if that has none
	started bool
	hasMark bool
}

func newDecoder(fallback encoding.Encoding) *decoder {
	genuine, _ := fallback.NewEncoder().Bytes([]byte(replacement))
	return &decoder{Transformer: unicode.BOMOverride(fallback.NewDecoder()), genuine: genuine}
}

func (d *decoder) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	if !d.started {
		for mark, genuine := range map[string]string{"\ufeff": replacement, "\xff\xfe": "\xfd\xff", "\xfe\xff": "\xff\xfd"} {
			if bytes.HasPrefix(src, []byte(mark)) {
				d.genuine, d.hasMark = []byte(genuine), true
			}
		}
	}
	if len(d.genuine) > 0 && bytes.Contains(src, d.genuine) {
		// With room for just one U+FFFD, the bytes that were read for it tell whether it is genuine.
		nDst, nSrc, err = d.Transformer.Transform(dst[:len(replacement)], src, atEOF)
	}
	if nSrc == 0 {
		room := len(dst)
		if errors.Is(err, transform.ErrShortDst) { // the next character is longer, so it is no U+FFFD
			room = utf8.UTFMax
		}
		nDst, nSrc, err = d.Transformer.Transform(dst[:room], src, atEOF)
	}
	d.started = d.started || nSrc > 0
	bad := bytes.Index(dst[:nDst], []byte(replacement))
	if bad >= 0 && (len(d.genuine) == 0 || !bytes.HasSuffix(src[:nSrc], d.genuine)) {
		dst[bad] = 0xff
	}
	return nDst, nSrc, err
}

// checker passes text on, and fails at the first byte that is not text.
type checker struct {
	transform.NopResetter
	decoder  *decoder
	encoding *Encoding
	lfs, crs int // how many were passed on; lines end in either or both
}

func (c *checker) Transform(dst, src []byte, atEOF bool) (nDst, nSrc int, err error) {
	src, _, hasNUL := bytes.Cut(src, []byte{0})
	nDst, nSrc, err = encoding.UTF8Validator.Transform(dst, src, atEOF || hasNUL)
	c.lfs += bytes.Count(dst[:nDst], []byte("\n"))
	c.crs += bytes.Count(dst[:nDst], []byte("\r"))
	if errors.Is(err, encoding.ErrInvalidUTF8) {
		err = c.refusal("")
	} else if err == nil && hasNUL {
		err = c.refusal(" (it has a NUL byte)")
	}
	return nDst, nSrc, err
}

func (c *checker) refusal(detail string) error {
	line := 1 + max(c.lfs, c.crs)
	switch {
	case c.decoder.hasMark && c.encoding != nil:
		return fmt.Errorf("line %d is not text in the encoding of its byte order mark%s, which overrides --encoding; "+
			"save it as UTF-8", line, detail)
	case c.encoding == nil:
		return fmt.Errorf("line %d is not UTF-8 text%s; save it as UTF-8", line, detail)
	case c.encoding.name == "":
		return fmt.Errorf("line %d is not UTF-8 text%s; if this is a text file, save it as UTF-8, or give the --encoding "+
			"that it was saved in, such as windows-1252, shift_jis, gb18030, utf-16le or utf-16be", line, detail)
	}
	return fmt.Errorf("line %d is not %s text%s; save it as UTF-8, or give another --encoding", line, c.encoding.name, detail)
}
