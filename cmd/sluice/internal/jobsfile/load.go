package jobsfile

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/internal/text/charset"
)

const zipSignature = "PK\x03\x04"

// unreadable lists the binary formats that are taken for jobs files, by their first bytes.
var unreadable = map[string]string{
	"\xd0\xcf\x11\xe0": "it is an .xls workbook, or one with a password; save it as .xlsx without a password, or as CSV",
	"\x1f\x8b":         "it is compressed with gzip; unpack it, or pipe it to --jobs -",
	"\x28\xb5\x2f\xfd": "it is compressed with zstd; unpack it, or pipe it to --jobs -",
	"\xfd7zXZ":         "it is compressed with xz; unpack it, or pipe it to --jobs -",
	"PAR1\x15":         "it is a Parquet file; export it as CSV or JSON Lines",
	"%PDF-":            "it is a PDF file; export the table as CSV or .xlsx",
	"{\\rtf":           "it is rich text (RTF); save it as plain text",
}

// load fills f.content from source, and sets f.read and f.Table.
func (f *File) load(ctx context.Context, source *os.File, remarks *notes) error {
	prompt, err := parseTemplate(f.options.Template)
	if err != nil {
		return err
	}
	before, err := source.Stat()
	if err != nil {
		return err
	}
	if before.Mode().IsRegular() && before.Size() > maxFileBytes {
		return errTooLarge
	}
	cancellable, stop := cancellableReader(ctx, source)
	defer stop()
	in := bufio.NewReader(cancellable)
	start, _ := in.Peek(8) // an error comes again with the copy
	for signature, advice := range unreadable {
		if bytes.HasPrefix(start, []byte(signature)) {
			return errors.New(advice)
		}
	}
	isWorkbook := bytes.HasPrefix(start, []byte(zipSignature))
	switch {
	case isWorkbook && f.options.Lines:
		return errors.New("--lines is for a text file, and this is a workbook")
	case isWorkbook:
		err = copyAll(f.content, in)
	case f.options.Sheet != "":
		return errors.New("--sheet is for an .xlsx workbook, and this is none")
	default:
		err = copyText(f.content, charset.NewReader(in, f.options.Encoding))
	}
	if err != nil {
		return err
	}
	if after, err := source.Stat(); err == nil && before.Mode().IsRegular() &&
		(after.Size() != before.Size() || !after.ModTime().Equal(before.ModTime())) {
		return errors.New("it changed while it was read; try again once it is complete")
	}
	if isWorkbook {
		return f.loadWorkbook(ctx, prompt, remarks)
	}
	return f.chooseLayout(prompt)
}

// cancellableReader fails when ctx ends, although a read from a pipe cannot be cancelled.
func cancellableReader(ctx context.Context, source io.Reader) (_ io.Reader, stop func()) {
	in, out := io.Pipe()
	go func() {
		_, err := io.Copy(out, source)
		out.CloseWithError(err)
	}()
	ctx, stop = context.WithCancel(ctx)
	context.AfterFunc(ctx, func() { out.CloseWithError(ctx.Err()) })
	return in, stop
}

var errTooLarge = fmt.Errorf("it is larger than the limit of %d GiB; split it", maxFileBytes>>30)

func copyAll(out io.Writer, in io.Reader) error {
	size, err := io.Copy(out, io.LimitReader(in, maxFileBytes+1))
	if size > maxFileBytes {
		return errTooLarge
	}
	return err
}

// copyText ends every line with LF alone, the last one too.
func copyText(to *scratch, in io.Reader) error {
	out := &lineFeeds{buffer: bufio.NewWriterSize(to, windowBytes), last: '\n'}
	err := copyAll(out, in)
	if err == nil && out.last != '\n' {
		_, err = out.Write([]byte("\n"))
	}
	if err != nil {
		return err
	}
	return out.buffer.Flush()
}

// lineFeeds writes LF for CRLF and for CR.
type lineFeeds struct {
	buffer *bufio.Writer
	last   byte
}

func (w *lineFeeds) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	text := p
	if w.last == '\r' {
		text = bytes.TrimPrefix(text, []byte("\n"))
	}
	w.last = p[len(p)-1]
	if bytes.ContainsRune(text, '\r') { // replacing copies the text even if it finds nothing
		text = bytes.ReplaceAll(bytes.ReplaceAll(text, []byte("\r\n"), []byte("\n")), []byte("\r"), []byte("\n"))
	}
	_, err := w.buffer.Write(text)
	return len(p), err
}
