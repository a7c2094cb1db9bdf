package jobsfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

// MaxBytes is the size limit of a jobs file, which is held in memory.
const MaxBytes = 256 << 20

// ReadText reads up to limitBytes of Unicode text, and returns it as UTF-8 without a byte order mark. Text that is
// meant to be UTF-8 is not validated, so that a caller can say where it is bad.
func ReadText(r io.Reader, limitBytes int) ([]byte, error) {
	text, err := io.ReadAll(io.LimitReader(r, int64(limitBytes)+1))
	if err != nil {
		return nil, err
	}
	if len(text) > limitBytes {
		return nil, fmt.Errorf("it is larger than the limit of %d bytes", limitBytes)
	}
	if wide := wideEncoding(text); wide != nil {
		if text, err = wide.NewDecoder().Bytes(text); err != nil {
			return nil, err
		}
	}
	if bytes.IndexByte(text[:min(len(text), 16)], 0) >= 0 || bytes.HasPrefix(text, []byte("\x1f\x8b")) {
		return nil, errors.New("it is not text; unpack it, or save it as UTF-8")
	}
	return bytes.TrimPrefix(text, []byte("\ufeff")), nil
}

// wideEncoding goes by the byte order mark, or by where the zeros are if text starts in ASCII. It is nil for UTF-8.
func wideEncoding(text []byte) encoding.Encoding {
	starts := func(prefix string) bool { return bytes.HasPrefix(text, []byte(prefix)) }
	switch {
	case starts("\xff\xfe\x00\x00"):
		return utf32.UTF32(utf32.LittleEndian, utf32.IgnoreBOM)
	case starts("\x00\x00\xfe\xff"):
		return utf32.UTF32(utf32.BigEndian, utf32.IgnoreBOM)
	case starts("\xff\xfe"), len(text) >= 2 && text[0] != 0 && text[1] == 0:
		return unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case starts("\xfe\xff"), len(text) >= 2 && text[0] == 0 && text[1] != 0:
		return unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	return nil
}
