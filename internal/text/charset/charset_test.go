package charset

import (
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/japanese"
	"golang.org/x/text/encoding/simplifiedchinese"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"
)

var (
	littleMarked = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM)
	bigMarked    = unicode.UTF16(unicode.BigEndian, unicode.UseBOM)
	little       = unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
)

func encode(t *testing.T, e encoding.Encoding, text string) string {
	t.Helper()
	data, err := e.NewEncoder().String(text)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// read demands the same from data that comes at once and data that comes byte by byte.
func read(t *testing.T, name, data string) (string, error) {
	t.Helper()
	var e Encoding
	if name != "" {
		if err := e.Set(name); err != nil {
			t.Fatal(err)
		}
	}
	text, err := io.ReadAll(NewReader(strings.NewReader(data), &e))
	slow, slowErr := io.ReadAll(NewReader(iotest.OneByteReader(strings.NewReader(data)), &e))
	if string(text) != string(slow) || (err == nil) != (slowErr == nil) {
		t.Fatalf("%.40q: got %.40q, %v at once, and %.40q, %v by bytes", data, text, err, slow, slowErr)
	}
	return string(text), err
}

func TestTextIsReadAsItWasWritten(t *testing.T) {
	// U+FD41 U+00FF has the bytes of U+FFFD across its two units of UTF-16.
	long := strings.Repeat("\ufffdcafé\r\n日本🙂\ufffd\ufffd🙂a\ufffd\ufd41\u00ff\ufeff", 500)
	for _, c := range []struct {
		name  string
		saved encoding.Encoding
		text  string
	}{
		{"", unicode.UTF8, ""}, {"", unicode.UTF8, "a"}, {"", unicode.UTF8BOM, ""}, {"", littleMarked, "🙂\ufffd"},
		{"", unicode.UTF8, long}, {"", unicode.UTF8BOM, long}, {"", littleMarked, long}, {"", bigMarked, long},
		{"UTF-8", unicode.UTF8, long}, {"utf-16le", little, long}, {"gb18030", simplifiedchinese.GB18030, long},
		{"latin1", unicode.UTF8BOM, long}, {"big5", bigMarked, long}, {"utf-16", bigMarked, long},
		{"windows-1252", charmap.Windows1252, "café ýÿ €"}, {"shift_jis", japanese.ShiftJIS, "日本"},
		{"iso-2022-jp", japanese.ISO2022JP, "a日本b"},
	} {
		if got, err := read(t, c.name, encode(t, c.saved, c.text)); got != c.text || err != nil {
			t.Errorf("%.40q in %v as %q: got %.40q, %v", c.text, c.saved, c.name, got, err)
		}
	}
}

func TestWhatIsNotTextIsRefusedWithItsLine(t *testing.T) {
	for _, c := range []struct{ name, data, line string }{
		{"", "a\r\nb\r\ncaf\xe9\r\n", "line 3 "},
		{"", "\ufeffa\r\ufffd\xe6\x97", "line 2 "},
		{"", strings.Repeat("é\n", 9000) + "\x00", "line 9001 "},
		{"", "\x1f\x8b\x08", "line 1 "},
		{"", encode(t, little, "ab"), "line 1 is not UTF-8 text (it has a NUL byte)"},
		{"", encode(t, utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), "ab"), "line 1 "},
		{"", encode(t, utf32.UTF32(utf32.BigEndian, utf32.UseBOM), "ab"), "line 1 "},
		{"", encode(t, littleMarked, "\ufffd\n") + "\x00\xd8a\x00\xfd\xff", "line 2 "},
		{"", encode(t, littleMarked, "a\n") + "b", "line 2 is not text in the encoding of its byte order mark"},
		{"utf-8", "\n\xe9", "line 2 "},
		{"windows-1252", "a\n\x81", "line 2 "},
		{"shift_jis", "a\n\x93", "line 2 "},
		{"big5", "a\n\xfd\xff", "line 2 "},
		{"gb18030", "\x84\x31\xa4\x37\n\xff\x84\x31\xa4\x37", "line 2 "},
	} {
		_, err := read(t, c.name, c.data)
		if err == nil || !strings.HasPrefix(err.Error(), c.line) || !strings.Contains(err.Error(), "--encoding") {
			t.Errorf("%.40q as %q: got %v, want %s", c.data, c.name, err, c.line)
		}
	}
}

func TestErrorsNameTheFlagOnlyWhereItApplies(t *testing.T) {
	_, err := ReadAll(strings.NewReader("caf\xe9"), nil, 10)
	if err == nil || !strings.HasSuffix(err.Error(), "save it as UTF-8") {
		t.Errorf("got %v", err)
	}
}

func TestUnknownNamesAreRefused(t *testing.T) {
	for _, name := range []string{"", "utf-32", "ansi", "iso-2022-kr"} {
		if err := new(Encoding).Set(name); err == nil || !strings.Contains(err.Error(), "windows-1252") {
			t.Errorf("%q: got %v", name, err)
		}
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return copy(p, "text "), nil }

func TestReadingStopsAtTheLimit(t *testing.T) {
	if _, err := ReadAll(strings.NewReader("\ufeff12345"), nil, 5); err != nil {
		t.Error(err)
	}
	if _, err := ReadAll(endless{}, nil, 5); err == nil || !strings.Contains(err.Error(), "5 bytes") {
		t.Errorf("got %v", err)
	}
}

func FuzzAgreesWithUTF8(f *testing.F) {
	f.Add("a\ufffd\xff")
	f.Fuzz(func(t *testing.T, data string) {
		data = "a" + data
		if got, err := read(t, "", data); (err == nil) != IsText([]byte(data)) || err == nil && got != data {
			t.Errorf("%q: got %q, %v", data, got, err)
		}
	})
}
