package orchestrator

import (
	"context"
	"errors"
	"io"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/caller"
	"github.com/sluice/sluice/internal/wire/parse"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/orchestrator/internal/allowance"
	"github.com/sluice/sluice/orchestrator/internal/intake"
)

// A job that does not fit in a message comes in pieces, on the subject of all jobs, so that it needs no permission of its own.
// The orchestrator that gets the first piece owns the upload. NATS may give a later one to another, which relays it.

// senderHeader has the reply subject of a piece that is relayed.
const senderHeader = "Sluice-Sender"

var errNoUpload = client.ErrShutdown.Withf(
	"no orchestrator has this upload, as when it has stopped or a piece came too late: send the job again from its start")

// uploads are the jobs of which this orchestrator has some pieces.
type uploads struct {
	mu      sync.Mutex
	byKey   map[string]*upload
	silence time.Duration // wire.UploadSilence, which tests shorten
}

// upload reads a job from its pieces, and asks for each next one when it has read the one before.
type upload struct {
	front *natsFront
	// key stands for the sender and its id, so that no other caller can add a piece.
	key       string
	source    metrics.Source // of the first piece
	sizeBytes int64
	pace      intake.Pace
	arrived   chan piece

	current   piece // the one that has yet to be answered; data is what is unread of it
	readBytes int64
}

type piece struct {
	reply  string
	offset int64
	data   []byte
}

func isPiece(message *nats.Msg) bool { return message.Header.Get(wire.UploadHeader) != "" }

// pieceOf has an offset of -1 if the message gives none.
func pieceOf(message *nats.Msg, reply string) piece {
	offset, err := strconv.ParseInt(message.Header.Get(wire.OffsetHeader), 10, 64)
	if err != nil {
		offset = -1
	}
	return piece{reply, offset, message.Data}
}

// handlePiece handles a piece on the jobs subject. Like handleJob, it never waits.
func (f *natsFront) handlePiece(message *nats.Msg) {
	id, p := message.Header.Get(wire.UploadHeader), pieceOf(message, message.Reply)
	credential := intake.Credential("nats", caller.Of(message))
	key, source := intake.Credential(credential, id), intake.SourceOf(jobsRoute, message.Header)
	var err error
	switch {
	case !wire.ValidID(id) || len(id) < wire.MinUploadIDBytes:
		err = client.ErrInvalidJob.Withf("the header %s must be %d to %d of A-Z, a-z, 0-9, _ and -",
			wire.UploadHeader, wire.MinUploadIDBytes, wire.MaxIDBytes)
	case p.offset < 0 || len(p.data) == 0 || p.reply == "":
		err = client.ErrInvalidJob.Withf("a piece of a job must be a request with at least one byte, and with the header %s",
			wire.OffsetHeader)
	case len(f.readable(message)) < len(p.data):
		err = errFlood
	case p.offset == 0:
		err = f.beginUpload(message, key, intake.Caller{Credential: credential, Source: source})
	case !f.uploads.deliver(key, p):
		err = f.relay(source, key, p)
	}
	if err != nil {
		f.refusePiece(source, p, "", err)
	}
}

func (f *natsFront) refusePiece(source metrics.Source, p piece, id string, err error) {
	encoded, _ := wire.Marshal(f.refuse(source, client.Job{ID: id}, err)) // strings cannot fail
	_ = f.conn.Publish(p.reply, encoded)                                  // a warning for each would flood the log
}

// deliver reports whether the upload is here. A sender that does not wait for its answers loses the piece, which shows as a gap.
func (all *uploads) deliver(key string, p piece) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	u := all.byKey[key]
	if u != nil {
		select {
		case u.arrived <- p:
		default:
		}
	}
	return u != nil
}

// add starts an upload's clock, unless there is one with its key.
func (all *uploads) add(u *upload) bool {
	all.mu.Lock()
	defer all.mu.Unlock()
	if all.byKey[u.key] != nil {
		return false
	}
	all.byKey[u.key], u.pace = u, intake.NewPace(all.silence)
	return true
}

func (all *uploads) remove(u *upload) {
	all.mu.Lock()
	defer all.mu.Unlock()
	delete(all.byKey, u.key)
}

func (f *natsFront) uploadSubject(key string) string { return f.prefix.Internal("upload." + key) }

// spawn runs work in a goroutine with a claim of so many bytes, unless there is no memory or the orchestrator stops.
func (f *natsFront) spawn(bytes int64, work func(*allowance.Claim)) error {
	claim := f.allowance.Claim()
	if err := claim.Bring(bytes); err != nil {
		return err
	}
	if !f.addGoroutine() {
		claim.Release()
		return errShutdown
	}
	go func() {
		defer f.goroutines.Done()
		defer claim.Release()
		work(claim)
	}()
	return nil
}

// relay passes a piece to the orchestrator that has its upload, which then answers the sender itself.
func (f *natsFront) relay(source metrics.Source, key string, p piece) error {
	return f.spawn(jobBytes+int64(len(p.data)), func(*allowance.Claim) {
		ctx, cancel := context.WithTimeout(f.ctx, wire.UploadSilence)
		defer cancel()
		header := nats.Header{senderHeader: {p.reply}, wire.OffsetHeader: {strconv.FormatInt(p.offset, 10)}}
		_, err := f.conn.RequestMsgWithContext(ctx, &nats.Msg{Subject: f.uploadSubject(key), Header: header, Data: p.data})
		switch {
		case errors.Is(err, nats.ErrMaxPayload):
			f.refusePiece(source, p, "", client.ErrInvalidJob.Withf("a piece leaves no room for headers: send %d bytes at a time",
				wire.JobPieceBytes))
		case err != nil:
			f.refusePiece(source, p, "", errNoUpload)
		}
	})
}

func (f *natsFront) beginUpload(first *nats.Msg, key string, from intake.Caller) error {
	sizeBytes, err := strconv.ParseInt(first.Header.Get(wire.SizeHeader), 10, 64)
	queued := first.Header.Get(wire.QueueHeader)
	switch {
	case err != nil || sizeBytes < 1:
		return client.ErrInvalidJob.Withf("the header %s must be the job's size in bytes", wire.SizeHeader)
	case sizeBytes > wire.MaxJobBytes:
		return client.ErrContextExceeded.Withf("%s", wire.TooLargeMessage(int(sizeBytes)))
	case queued != "" && queued != "true" && queued != "false":
		return client.ErrInvalidJob.Withf("the header %s must be true or false", wire.QueueHeader)
	case queued == "true" && f.queue == nil:
		return client.ErrInvalidJob.Withf("there is no durable queue here")
	}
	u := &upload{front: f, key: key, source: from.Source, sizeBytes: sizeBytes, arrived: make(chan piece, 1)}
	u.arrived <- pieceOf(first, first.Reply)
	id := parse.LeadingID(first.Data[:min(len(first.Data), headBytes)])
	// The claim covers the piece that is being read, until ReadBody counts it.
	return f.spawn(jobBytes+int64(len(first.Data)), func(claim *allowance.Claim) {
		body, err := u.receive(claim)
		switch {
		case err != nil:
			claim.Release()
			f.refusePiece(u.source, u.current, id, err)
		case queued == "true":
			f.queueUpload(u.source, u.current, id, body)
		default:
			from.Claim = claim
			f.runUpload(u.current.reply, body, from)
		}
	})
}

// receive returns the whole job. Its last piece is then u.current, and has yet to be answered.
func (u *upload) receive(claim *allowance.Claim) ([]byte, error) {
	f := u.front
	if err := u.take(<-u.arrived); err != nil {
		return nil, err
	}
	if !f.uploads.add(u) {
		return nil, client.ErrIDConflict.Withf("an upload with this %s is under way: make up a new one for each try", wire.UploadHeader)
	}
	defer f.uploads.remove(u)
	relayed, err := f.conn.Subscribe(f.uploadSubject(u.key), func(message *nats.Msg) {
		p := pieceOf(message, message.Header.Get(senderHeader))
		if !f.uploads.deliver(u.key, p) {
			f.refusePiece(u.source, p, "", errNoUpload)
		}
		_ = message.Respond(nil) // or the relay takes the upload for lost
	})
	if err != nil {
		return nil, errShutdown
	}
	defer func() { _ = relayed.Unsubscribe() }() // fails only on a closed connection
	return intake.ReadBody(f.ctx, u, u.sizeBytes, claim)
}

// take makes a piece the current one.
func (u *upload) take(p piece) error {
	u.current = p
	switch {
	case p.offset != u.readBytes:
		return client.ErrInvalidJob.Withf("a piece has the %s %d, and %d is next: send each piece once the one before is answered",
			wire.OffsetHeader, p.offset, u.readBytes)
	case p.offset+int64(len(p.data)) > u.sizeBytes:
		return client.ErrInvalidJob.Withf("the pieces have more than the %d bytes of %s", u.sizeBytes, wire.SizeHeader)
	}
	return nil
}

func (u *upload) Read(into []byte) (int, error) {
	if u.readBytes == u.sizeBytes {
		u.current.data = nil
		return 0, io.EOF
	}
	if len(u.current.data) == 0 {
		if err := u.awaitPiece(); err != nil {
			return 0, err
		}
	}
	n := copy(into, u.current.data)
	u.current.data, u.readBytes = u.current.data[n:], u.readBytes+int64(n)
	return n, nil
}

func (u *upload) awaitPiece() error {
	_ = u.front.conn.Publish(u.current.reply, []byte(wire.UploadAck)) // if it is lost, both sides give up
	u.current = piece{}
	select {
	case p := <-u.arrived:
		return u.take(p)
	case <-time.After(time.Until(u.pace.Deadline(u.readBytes))):
		return errNoUpload
	case <-u.front.ctx.Done():
		return errShutdown
	}
}

// runUpload is outside the order in which whole messages are admitted, so that no small job waits while a large one is parsed.
func (f *natsFront) runUpload(reply string, body []byte, from intake.Caller) {
	r, label, err := f.admitBody(body, from)
	f.answerJob(reply, r, label, err)
}

// queueUpload answers as JetStream does on the queue's subject, or with a failure.
func (f *natsFront) queueUpload(source metrics.Source, last piece, id string, body []byte) {
	ctx := wire.WithTrace(f.ctx, wire.Trace(source.Trace))
	ack, err := f.queue.EnqueueLarge(ctx, body)
	if err != nil {
		f.refusePiece(source, last, id, protocol.AsError(err, client.ErrOverloaded))
		return
	}
	encoded, _ := wire.Marshal(ack)         // strings and numbers cannot fail
	_ = f.conn.Publish(last.reply, encoded) // a sender that misses it sends the job again
}
