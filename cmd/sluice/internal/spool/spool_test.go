package spool

import (
	"fmt"
	"io"
	"strings"
	"testing"
	"time"
)

func TestAStuckReaderCostsWholeWritesAndIsToldHowMany(t *testing.T) {
	const writes, lineBytes = 3 * limitBytes / 1024, 1024
	reader, out := io.Pipe()
	dropped := 0
	w := New(out, func(n int) { dropped += n })
	for i := range writes {
		fmt.Fprintf(w, "%0*d\n", lineBytes-1, i)
	}
	w.Flush(time.Millisecond)
	go func() {
		w.Flush(time.Minute)
		out.Close()
	}()
	text, _ := io.ReadAll(reader)
	kept, previous := 0, ""
	for line := range strings.Lines(string(text)) {
		if len(line) != lineBytes || line <= previous {
			t.Fatalf("line %d is cut or out of order", kept)
		}
		kept, previous = kept+1, line
	}
	if kept+dropped != writes || len(text) < limitBytes || len(text) > 2*limitBytes {
		t.Errorf("of %d writes, %d were kept and %d dropped", writes, kept, dropped)
	}
}
