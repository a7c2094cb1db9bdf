// Package spool buffers a log, so that the program does not block when nobody reads it.
package spool

import (
	"bytes"
	"io"
	"sync"
	"time"
)

// limitBytes bounds the buffer. As much again may be on its way to the output.
const limitBytes = 4 << 20

// Writer is an io.Writer that never blocks. Each write is passed on whole and in order, or is
// dropped if too much is waiting. It is safe for concurrent use.
type Writer struct {
	out    io.Writer
	onDrop func(writes int)

	mu      sync.Mutex
	waiting bytes.Buffer
	dropped int
	idle    chan struct{} // closed when all has been passed on; nil while it has
}

// New returns a writer to out. onDrop is called with the number of dropped writes once out has caught up. It may write.
func New(out io.Writer, onDrop func(writes int)) *Writer {
	return &Writer{out: out, onDrop: onDrop}
}

// Write implements io.Writer, and never fails.
func (w *Writer) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.waiting.Len() >= limitBytes {
		w.dropped++
		return len(p), nil
	}
	w.waiting.Write(p)
	if w.idle == nil {
		w.idle = make(chan struct{})
		go w.drain()
	}
	return len(p), nil
}

func (w *Writer) drain() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for w.waiting.Len() > 0 {
		text, dropped := w.waiting.Bytes(), w.dropped
		w.waiting, w.dropped = bytes.Buffer{}, 0
		w.mu.Unlock()
		_, _ = w.out.Write(text) // a broken log has nowhere to complain
		if dropped > 0 {
			w.onDrop(dropped)
		}
		w.mu.Lock()
	}
	close(w.idle)
	w.idle = nil
}

// Flush waits until all has been passed on, for no longer than timeout.
func (w *Writer) Flush(timeout time.Duration) {
	w.mu.Lock()
	idle := w.idle
	w.mu.Unlock()
	if idle != nil {
		select {
		case <-idle:
		case <-time.After(timeout):
		}
	}
}
