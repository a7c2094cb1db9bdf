// Package charset is the one place where bytes become text. A file is UTF-8, or UTF-16 by its byte order mark, or in
// the encoding that the user names. Nothing is guessed or replaced: what does not decode is refused with its line.
package charset

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Encoding is the value of the flag --encoding. The zero value is UTF-8. A nil *Encoding is UTF-8 too, for a file that
// the flag does not apply to, so errors do not name it.
type Encoding struct {
	name    string
	charset encoding.Encoding
}

func (e *Encoding) String() string { return e.name }

// Type names the flag's value in the help.
func (e *Encoding) Type() string { return "charset" }

// Set takes a name of the WHATWG Encoding Standard.
func (e *Encoding) Set(name string) error {
	charset, err := htmlindex.Get(name)
	if err != nil || charset == encoding.Replacement {
		return errors.New("unknown encoding; use a name such as utf-8, utf-16le, windows-1252, shift_jis or gb18030")
	}
	e.name, e.charset = name, charset
	return nil
}

// NewReader returns the text of r as UTF-8 without a byte order mark. A mark overrides e. The reader holds a few KiB,
// and fails after the last character that is text.
func NewReader(r io.Reader, e *Encoding) io.Reader {
	fallback := encoding.Nop // UTF-8 needs only the checker
	if e != nil && e.charset != nil && e.charset != unicode.UTF8 {
		fallback = e.charset
	}
	d := newDecoder(fallback)
	return transform.NewReader(transform.NewReader(r, d), &checker{decoder: d, encoding: e})
}

// ReadAll reads the text of r, and refuses one that has more than limitBytes as UTF-8.
func ReadAll(r io.Reader, e *Encoding, limitBytes int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(NewReader(r, e), int64(limitBytes)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limitBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d bytes", limitBytes)
	}
	return text, nil
}

// ReadFile is ReadAll for a file. Every error names the path.
func ReadFile(path string, e *Encoding, limitBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := ReadAll(file, e, limitBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, nil
}

// IsText reports whether data is UTF-8 with no NUL. UTF-16 without a mark, UTF-32 and binary files are full of them.
func IsText(data []byte) bool { return utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 }

// TrimMark drops a byte order mark from what is always UTF-8 but may come from a file, such as a request's body.
func TrimMark(data []byte) []byte { return bytes.TrimPrefix(data, []byte("\ufeff")) }
