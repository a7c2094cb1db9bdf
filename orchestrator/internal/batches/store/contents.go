package store

import (
	"context"
	"errors"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
)

const (
	pieceBytes = 64 << 10
	// TransferBytes is the memory of a Writer or a reader: a piece, and its copies on the way.
	TransferBytes = 4 * pieceBytes
)

// Content is the bytes of a file, in order. It counts only once a record has it.
type Content []Segment

// Segment is what one Writer has stored: pieces on a subject of their own. Whatever follows its size there is never read, so
// a writer that was taken for dead cannot change a file.
type Segment struct {
	Name      string `json:"name"`
	SizeBytes int64  `json:"size_bytes"`
}

// SizeBytes is the length of the file.
func (c Content) SizeBytes() (sizeBytes int64) {
	for _, segment := range c {
		sizeBytes += segment.SizeBytes
	}
	return sizeBytes
}

// Room returns how much may be uploaded. A quarter of the stream is kept for the output of batches.
func (s *Store) Room(ctx context.Context) (sizeBytes int64, err error) {
	info, err := s.prepare(ctx, contents)
	if err != nil {
		return 0, err
	}
	if info.Config.MaxBytes <= 0 {
		return math.MaxInt64, nil
	}
	return info.Config.MaxBytes/4*3 - int64(info.State.Bytes), nil
}

// Writer adds a segment to a file. After an error it cannot be used.
type Writer struct {
	store    *Store
	ctx      context.Context
	earlier  Content
	segment  Segment
	sequence uint64 // of its last piece
	unsent   []byte
}

// Append returns a writer of what follows earlier, which may be empty.
func (s *Store) Append(ctx context.Context, earlier Content) *Writer {
	return &Writer{store: s, ctx: ctx, earlier: slices.Clip(earlier), segment: Segment{Name: wire.NewID()}}
}

func (w *Writer) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		n := min(len(data)-written, pieceBytes-len(w.unsent))
		w.unsent, written = append(w.unsent, data[written:written+n]...), written+n
		if len(w.unsent) == pieceBytes {
			_, err = w.Flush()
		}
	}
	return written, err
}

// Flush stores all that was written, and returns the file so far.
func (w *Writer) Flush() (Content, error) {
	if len(w.unsent) > 0 {
		sequence, err := w.store.publish(w.ctx, w.store.subject(contents, w.segment.Name), w.unsent, w.sequence)
		if errors.Is(err, ErrChanged) {
			return nil, ErrLost
		}
		if err != nil {
			return nil, err
		}
		w.sequence, w.segment.SizeBytes, w.unsent = sequence, w.segment.SizeBytes+int64(len(w.unsent)), w.unsent[:0]
	}
	if w.segment.SizeBytes == 0 {
		return w.earlier, nil
	}
	return append(w.earlier, w.segment), nil
}

// Abandon removes the writer's segment, unless it is a part of kept.
func (w *Writer) Abandon(kept Content) {
	if w.sequence > 0 && !slices.ContainsFunc(kept, func(s Segment) bool { return s.Name == w.segment.Name }) {
		w.store.Drop(context.WithoutCancel(w.ctx), Content{w.segment})
	}
}

// Drop removes segments. What it fails to remove stays among [Store.Segments], for a sweep.
func (s *Store) Drop(ctx context.Context, content Content) {
	for _, segment := range content {
		_ = s.purge(ctx, contents, segment.Name)
	}
}

// Segments returns the number of pieces of each segment that is stored, by its name.
func (s *Store) Segments(ctx context.Context) (map[string]uint64, error) {
	found, err := s.subjects(ctx, contents, "*")
	pieces := make(map[string]uint64, len(found))
	for subject, count := range found {
		pieces[strings.TrimPrefix(subject, s.subject(contents, ""))] = count
	}
	return pieces, err
}

// Read returns a reader that holds one piece at a time. It fails with ErrLost where one is missing.
func (s *Store) Read(ctx context.Context, content Content) io.Reader {
	return &reader{store: s, ctx: ctx, left: slices.Clone(content)}
}

type reader struct {
	store    *Store
	ctx      context.Context
	left     Content // the first segment shrinks as it is read
	sequence uint64  // of the last piece that was read of it
	unread   []byte
}

func (r *reader) Read(into []byte) (int, error) {
	if len(r.unread) == 0 {
		if err := r.readPiece(); err != nil {
			return 0, err
		}
	}
	n := copy(into, r.unread)
	r.unread = r.unread[n:]
	return n, nil
}

func (r *reader) readPiece() error {
	if len(r.left) == 0 {
		return io.EOF
	}
	segment := &r.left[0]
	var piece *jetstream.RawStreamMsg
	stream, err := r.store.handle(r.ctx, contents)
	if err == nil {
		piece, err = stream.GetMsg(r.ctx, r.sequence+1, jetstream.WithGetMsgSubject(r.store.subject(contents, segment.Name)))
	}
	if isMissing(err) || err == nil && int64(len(piece.Data)) > segment.SizeBytes {
		return ErrLost
	}
	if err != nil {
		return err
	}
	r.unread, r.sequence = piece.Data, piece.Sequence
	segment.SizeBytes -= int64(len(piece.Data))
	if segment.SizeBytes == 0 {
		r.left, r.sequence = r.left[1:], 0
	}
	return nil
}
