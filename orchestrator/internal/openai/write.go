package openai

import (
	"bufio"
	"cmp"
	"encoding/json"
	"io"
	"iter"
	"maps"
	"net/http"
	"slices"
	"time"
)

// object is a JSON object. The specification tells null from absent in many places, which a map says most plainly.
type object = map[string]any

// array is a JSON array whose elements are made as they are written, so that a large answer is never in memory as JSON.
type array iter.Seq[any]

func arrayOf[T any](values iter.Seq[T], element func(T) any) array {
	return func(yield func(any) bool) {
		for value := range values {
			if !yield(element(value)) {
				return
			}
		}
	}
}

// encode writes a value as JSON, with an object's keys in order. w keeps the first error in writing.
func encode(w *bufio.Writer, value any) error {
	separator := ""
	switch value := value.(type) {
	case object:
		_, _ = w.WriteString("{")
		for _, key := range slices.Sorted(maps.Keys(value)) {
			_, _ = w.WriteString(separator + `"` + key + `":`) // the keys are ours
			if err := encode(w, value[key]); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte('}')
	case array:
		_, _ = w.WriteString("[")
		for element := range value {
			_, _ = w.WriteString(separator)
			if err := encode(w, element); err != nil {
				return err
			}
			separator = ","
		}
		return w.WriteByte(']')
	}
	encoded, err := json.Marshal(value)
	if err == nil {
		_, err = w.Write(encoded)
	}
	return err
}

// writeBufferBytes is small, since net/http has a buffer too.
const writeBufferBytes = 512

func writeLine(to io.Writer, start string, body object, end string) (err error) {
	w := bufio.NewWriterSize(to, writeBufferBytes)
	_, _ = w.WriteString(start) // Flush returns any error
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

// eventWriter writes server-sent events. After an error it writes no more.
type eventWriter struct {
	w       http.ResponseWriter
	control *http.ResponseController
	timeout time.Duration
	started bool
	err     error
}

// setDeadline starts the time that a write may take, or lifts it.
func (e *eventWriter) setDeadline(on bool) {
	var deadline time.Time
	if on {
		deadline = time.Now().Add(e.timeout)
	}
	_ = e.control.SetWriteDeadline(deadline) // if the connection is gone, the write fails
}

// send writes one event or comment. body may be nil.
func (e *eventWriter) send(start string, body object) {
	if e.err != nil {
		return
	}
	if !e.started {
		e.started = true
		e.w.Header().Set("Content-Type", "text/event-stream")
		e.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold tokens back
	}
	e.setDeadline(true)
	e.err = writeLine(e.w, start, body, "\n\n")
	if e.err == nil {
		e.err = e.control.Flush()
	}
	e.setDeadline(false)
}
