package dialect

import (
	"cmp"
	"net/http"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
)

// Stream writes server-sent events. After an error it writes no more.
type Stream struct {
	// Model is the model that writes the answer. Before the first output it is the one that the job would get.
	Model string
	// Timings is set once the jobs have ended, if they have stats.
	Timings *Timings

	w         http.ResponseWriter
	control   *http.ResponseController
	timeout   time.Duration
	quiet     *time.Timer // fires when nothing was sent for keepAlive, even if tokens came that made no event
	keepAlive time.Duration
	started   bool
	err       error
	claim     *allowance.Claim // the request's; nil for a caller within the program
	refusal   *client.Error    // of Hold
}

// Started reports whether anything was sent, and with it the status 200.
func (s *Stream) Started() bool { return s.started }

// Send sends an event without a name.
func (s *Stream) Send(data Object) { s.write("data: ", data) }

// SendTyped sends an event with a name, which it also puts in data as "type".
func (s *Stream) SendTyped(name string, data Object) {
	data["type"] = name
	s.write("event: "+name+"\ndata: ", data)
}

// SendText sends an event whose data is one line of plain text.
func (s *Stream) SendText(text string) { s.write("data: "+text, nil) }

// Hold counts memory that is kept until the stream ends. If there is no room for it, the request fails.
func (s *Stream) Hold(bytes int) {
	if bytes > 0 && s.claim != nil && s.refusal == nil {
		s.refusal = s.claim.Produce(int64(bytes))
	}
}

func (s *Stream) setModel(name string) { s.Model = cmp.Or(name, s.Model) }

// setDeadline starts the time that a write may take, or lifts it.
func (s *Stream) setDeadline(on bool) {
	var deadline time.Time
	if on {
		deadline = time.Now().Add(s.timeout)
	}
	_ = s.control.SetWriteDeadline(deadline) // if the connection is gone, the write fails
}

func (s *Stream) write(start string, data Object) {
	if s.err != nil {
		return
	}
	if !s.started {
		s.started = true
		s.w.Header().Set("Content-Type", "text/event-stream")
		s.w.Header().Set("X-Accel-Buffering", "no") // or nginx would hold tokens back
	}
	s.setDeadline(true)
	s.err = writeLine(s.w, start, data, "\n\n")
	if s.err == nil {
		s.err = s.control.Flush()
	}
	s.setDeadline(false)
	s.quiet.Reset(s.keepAlive)
}
