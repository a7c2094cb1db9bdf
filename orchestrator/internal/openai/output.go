package openai

import (
	"bufio"
	"cmp"
	"io"
	"net/http"
	"time"
)

// writeBufferBytes is small, since net/http has a buffer too.
const writeBufferBytes = 512

// writeLine writes start, then body unless it is nil, and then end.
func writeLine(to io.Writer, start string, body object, end string) (err error) {
	w := bufio.NewWriterSize(to, writeBufferBytes)
	_, _ = w.WriteString(start) // Flush tells
	if body != nil {
		err = encode(w, body)
	}
	_, _ = w.WriteString(end)
	return cmp.Or(err, w.Flush())
}

// writeJSON answers with 200 and a body of any size.
func writeJSON(w http.ResponseWriter, body object) {
	w.Header().Set("Content-Type", "application/json")
	if writeLine(w, "", body, "\n") != nil {
		panic(http.ErrAbortHandler) // net/http's way to cut an answer off, so that it does not look whole
	}
}

// output writes server-sent events. After an error it writes no more.
type output struct {
	w       http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	started bool
	err     error
}

// limit starts the time that a write may take, or lifts it.
func (o *output) limit(on bool) {
	var deadline time.Time
	if on {
		deadline = time.Now().Add(o.timeout)
	}
	_ = o.control.SetWriteDeadline(deadline) // if the connection is gone, the write tells
}

// send writes one event or comment. body may be nil.
func (o *output) send(start string, body object) {
	if o.err != nil {
		return
	}
	if !o.started {
		o.started = true
		o.w.Header().Set("Content-Type", "text/event-stream")
		o.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold tokens back
	}
	o.limit(true)
	o.err = writeLine(o.w, start, body, "\n\n")
	if o.err == nil {
		o.err = o.control.Flush()
	}
	o.limit(false)
}
