package tap

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
)

const pollEvery = 200 * time.Millisecond

// Record merges the routing of all workers into one trace until ctx ends, and
// returns how many tokens it wrote. It calls started when the first worker records.
func Record(ctx context.Context, conn *nats.Conn, prefix wire.Prefix, out io.Writer, started func()) (tokens int, err error) {
	inbox := conn.NewInbox()
	sub, err := conn.SubscribeSync(inbox)
	if err != nil {
		return 0, err
	}
	defer func() { _ = sub.Unsubscribe() }()
	m := &merger{out: out, started: started, workers: map[string]*workerState{}}
	for ctx.Err() == nil {
		if err := conn.PublishRequest(subject(prefix), inbox, []byte(pollMore)); err != nil {
			return m.tokens, err
		}
		deadline := time.Now().Add(pollEvery)
		if err := m.receive(sub, func() time.Duration { return time.Until(deadline) }); err != nil {
			return m.tokens, err
		}
	}
	if err := conn.PublishRequest(subject(prefix), inbox, []byte(pollLast)); err != nil {
		return m.tokens, err
	}
	// There is no deadline for the rest, only a limit on silence.
	m.ending = true
	if err := m.receive(sub, func() time.Duration { return silenceTimeout }); err != nil {
		return m.tokens, err
	}
	for _, s := range m.workers {
		if s.owesEnd {
			return m.tokens, errLost
		}
	}
	if m.header == nil {
		return 0, errNoWorker
	}
	return m.tokens, nil
}

var (
	errNoWorker = errors.New("no worker with a mixture-of-experts model answers: check --nats and --prefix")
	errLost     = errors.New("a part of the routing was lost on its way; the trace is whole up to there")
)

type merger struct {
	out     io.Writer
	started func()
	header  []byte
	workers map[string]*workerState // by worker
	ending  bool                    // the last poll is out
	ended   int
	tokens  int
}

type workerState struct {
	sequence   int
	pastHeader bool
	owesEnd    bool   // it has answered the last poll, and not yet sent its last piece
	partial    []byte // a line that lacks its end
}

// receive takes answers until none comes within timeout, or every worker has sent its last.
func (m *merger) receive(sub *nats.Subscription, timeout func() time.Duration) error {
	for m.ended == 0 || m.ended < len(m.workers) {
		answer, err := sub.NextMsg(timeout())
		switch {
		case errors.Is(err, nats.ErrTimeout):
			return nil
		case errors.Is(err, nats.ErrNoResponders):
			return errNoWorker
		case err != nil:
			return err
		}
		if err := m.add(answer); err != nil {
			return err
		}
		if err := answer.Respond([]byte(answer.Header.Get(workerHeader) + " " + answer.Header.Get(sequenceHeader))); err != nil {
			return err
		}
	}
	return nil
}

func (m *merger) add(answer *nats.Msg) error {
	if text := answer.Header.Get(errorHeader); text != "" {
		return fmt.Errorf("a worker cannot record: %s", text)
	}
	worker := answer.Header.Get(workerHeader)
	s := m.workers[worker]
	if s == nil {
		s = &workerState{}
		m.workers[worker] = s
	}
	if answer.Header.Get(sequenceHeader) != strconv.Itoa(s.sequence) {
		return errLost
	}
	s.sequence++
	isLast := answer.Header.Get(lastHeader) == "true"
	if isLast {
		m.ended++
	}
	s.owesEnd = m.ending && !isLast
	text := append(s.partial, answer.Data...)
	whole := bytes.LastIndexByte(text, '\n') + 1
	s.partial = bytes.Clone(text[whole:])
	for line := range bytes.Lines(text[:whole]) {
		if err := m.write(line, !s.pastHeader); err != nil {
			return err
		}
		s.pastHeader = true
	}
	return nil
}

func (m *merger) write(line []byte, isHeader bool) error {
	switch {
	case !isHeader:
		m.tokens++
	case m.header == nil:
		m.header = bytes.Clone(line)
		m.started()
	case bytes.Equal(line, m.header):
		return nil
	default:
		return errors.New("the workers run different models, and a trace holds one")
	}
	_, err := m.out.Write(line)
	return err
}
