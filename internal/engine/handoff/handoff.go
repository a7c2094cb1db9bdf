// Package handoff is the format in which a sequence's KV goes from one worker to another.
//
// It is, in little-endian order: a header, the tokens (int32 each), the number of pages that are left out because the
// receiver holds them (uint32), the other pages whole, the state if the model has one, the number of positions whose
// KV is valid (uint32), and the expert cache's summary of the job.
//
// That is version 2. A sequence with spans has version 3, in which the tokens are followed by the number of spans (uint32), and each
// one's start, rows and grid columns (uint32 each) and hash. It has no given rows, since a sender with a prefix hit never had them.
//
// prefix.go has the dialogue in which one prefix cache fetches from another.
package handoff

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

const (
	magic                     = "SLKV"
	version, versionWithSpans = 2, 3
	// pieceBytes is copied at a time, so that the engine's lock is held only briefly.
	pieceBytes = 128 << 10
)

type header struct {
	Magic     [4]byte
	Version   uint32
	PageBytes uint64
	Positions uint32
	IsPrivate bool
	Root      kv.Key
}

type spanRecord struct {
	Start, Rows, GridCols uint32
	Hash                  [sha256.Size]byte
}

type Head struct {
	Tokens     []int32
	Spans      []model.Span
	SpanHashes [][sha256.Size]byte
	IsPrivate  bool
	Root       kv.Key // the receiver shares the pages only if its own is the same
}

// Piece is some bytes of a page, or of the state if Page is kv.StateIndex.
type Piece struct {
	Page, Offset int
	Bytes        []byte
}

type Codec struct {
	kv.Sizes
	SummaryBytes  int
	AppendSummary func([]byte) []byte // nil for a dense model
	IsFinite      func(piece []byte, offset int, isState bool) bool
}

func (c Codec) Size(positions, spans int) int64 {
	head := binary.Size(header{}) + 4*positions
	if spans > 0 {
		head += 4 + spans*binary.Size(spanRecord{})
	}
	return int64(head + 4 + kv.PagesFor(positions)*c.PageBytes + c.StateBytes + 4 + c.SummaryBytes)
}

// eachPiece visits the pieces of the pages of so many positions, from page first on, and then those of the state.
func (c Codec) eachPiece(first, positions int, visit func(Piece) error) (err error) {
	buffer := make([]byte, min(pieceBytes, max(c.PageBytes, c.StateBytes)))
	pieces := func(page, bytes int) {
		for offset := 0; offset < bytes && err == nil; offset += len(buffer) {
			err = visit(Piece{page, offset, buffer[:min(len(buffer), bytes-offset)]})
		}
	}
	for page := first; page < kv.PagesFor(positions); page++ {
		pieces(page, c.PageBytes)
	}
	pieces(kv.StateIndex, c.StateBytes)
	return err
}

// Write writes a hand-off. fill reads a piece, or reports that it was lost, and zeros go in its place.
// If w can Ask and the receiver's reader can Answer, the pages that the receiver holds are left out.
func (c Codec) Write(w io.Writer, head Head, fill func(Piece) (ok bool, err error)) error {
	put := func(value any) error { return binary.Write(w, binary.LittleEndian, value) }
	positions, skipped := len(head.Tokens), uint32(0)
	err := c.writeHead(put, head)
	if w, ok := w.(interface{ Ask() (uint32, error) }); ok && err == nil && positions >= kv.PagePositions {
		skipped, err = w.Ask()
	}
	if err != nil {
		return err
	}
	skipped = min(skipped, uint32(positions/kv.PagePositions))
	if err := put(skipped); err != nil {
		return err
	}
	valid := positions
	err = c.eachPiece(int(skipped), positions, func(piece Piece) error {
		ok, err := fill(piece)
		if !ok {
			clear(piece.Bytes)
			valid = min(valid, max(0, piece.Page)*kv.PagePositions) // no page is of use without the state
		}
		if err == nil {
			_, err = w.Write(piece.Bytes)
		}
		return err
	})
	if err != nil {
		return err
	}
	trailer := binary.LittleEndian.AppendUint32(nil, uint32(valid))
	if c.AppendSummary != nil {
		trailer = c.AppendSummary(trailer)
	}
	_, err = w.Write(trailer)
	return err
}

func (c Codec) writeHead(put func(any) error, head Head) error {
	h := header{[4]byte([]byte(magic)), version, uint64(c.PageBytes), uint32(len(head.Tokens)), head.IsPrivate, head.Root}
	if len(head.Spans) == 0 {
		return errors.Join(put(h), put(head.Tokens))
	}
	h.Version = versionWithSpans
	var records []spanRecord
	for i, s := range head.Spans {
		records = append(records, spanRecord{uint32(s.Start), uint32(s.Rows), uint32(s.GridCols), head.SpanHashes[i]})
	}
	return errors.Join(put(h), put(head.Tokens), put(uint32(len(records))), put(records))
}

// ReadHead reads the start of a hand-off. checkLength must refuse more tokens than memory should be taken for.
func (c Codec) ReadHead(r io.Reader, checkLength func(tokens int) error) (Head, error) {
	var h header
	if err := binary.Read(r, binary.LittleEndian, &h); err != nil {
		return Head{}, err
	}
	if string(h.Magic[:]) != magic || h.Version != version && h.Version != versionWithSpans || h.PageBytes != uint64(c.PageBytes) {
		return Head{}, errors.New("it is not a hand-off of this model, KV type and version")
	}
	if err := checkLength(int(h.Positions)); err != nil {
		return Head{}, err
	}
	head := Head{Tokens: make([]int32, h.Positions), IsPrivate: h.IsPrivate, Root: h.Root}
	err := binary.Read(r, binary.LittleEndian, head.Tokens)
	if err == nil && h.Version == versionWithSpans {
		err = head.readSpans(r)
	}
	return head, err
}

func (h *Head) readSpans(r io.Reader) error {
	var count uint32
	if err := binary.Read(r, binary.LittleEndian, &count); err != nil {
		return err
	}
	if int64(count) > int64(len(h.Tokens)) {
		return errors.New("it has more spans than tokens")
	}
	records := make([]spanRecord, count)
	err := binary.Read(r, binary.LittleEndian, records)
	for _, s := range records {
		h.Spans = append(h.Spans, model.Span{Start: int(s.Start), Rows: int(s.Rows), GridCols: int(s.GridCols)})
		h.SpanHashes = append(h.SpanHashes, s.Hash)
	}
	return err
}

func (c Codec) readPiece(r io.Reader, piece Piece) error {
	if _, err := io.ReadFull(r, piece.Bytes); err != nil {
		return err
	}
	if !c.IsFinite(piece.Bytes, piece.Offset, piece.Page == kv.StateIndex) {
		return errors.New("it holds a value that is not finite")
	}
	return nil
}

// ReadRest reads what follows the head. store gets the state, and the pages after those that the receiver holds.
func (c Codec) ReadRest(r io.Reader, positions, held int, store func(Piece) error) (valid int, summary []byte, err error) {
	if r, ok := r.(interface{ Answer(uint32) }); ok {
		r.Answer(uint32(held))
	}
	var skipped uint32
	if err := binary.Read(r, binary.LittleEndian, &skipped); err != nil {
		return 0, nil, err
	}
	if skipped > uint32(held) {
		return 0, nil, errors.New("it leaves out pages that this worker lacks")
	}
	err = c.eachPiece(int(skipped), positions, func(piece Piece) error {
		if err := c.readPiece(r, piece); err != nil || piece.Page != kv.StateIndex && piece.Page < held {
			return err
		}
		return store(piece)
	})
	trailer := make([]byte, 4+c.SummaryBytes)
	if err == nil {
		_, err = io.ReadFull(r, trailer)
	}
	return int(min(binary.LittleEndian.Uint32(trailer), uint32(positions))), trailer[4:], err
}
