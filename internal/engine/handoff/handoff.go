// Package handoff is the format in which a sequence's KV goes from one worker to another.
//
// It is, in little-endian order: a header, the tokens (int32 each), the number of pages that are left out because the
// receiver holds them (uint32), the other pages whole, the state if the model has one, the number of positions whose
// KV is valid (uint32), and the expert cache's summary of the job.
package handoff

import (
	"encoding/binary"
	"errors"
	"io"

	"github.com/sluice/sluice/internal/engine/kv"
)

const (
	magic, version = "SLKV", 2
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

type Head struct {
	Tokens    []int32
	IsPrivate bool
	Root      kv.Key // the receiver shares the pages only if its own is the same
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

func (c Codec) Size(positions int) int64 {
	return int64(binary.Size(header{}) + 4*positions + 4 + kv.PagesFor(positions)*c.PageBytes + c.StateBytes + 4 + c.SummaryBytes)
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
	h := header{[4]byte([]byte(magic)), version, uint64(c.PageBytes), uint32(positions), head.IsPrivate, head.Root}
	err := errors.Join(put(h), put(head.Tokens))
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

// ReadHead reads the start of a hand-off. checkLength must refuse more tokens than memory should be taken for.
func (c Codec) ReadHead(r io.Reader, checkLength func(tokens int) error) (Head, error) {
	var h header
	if err := binary.Read(r, binary.LittleEndian, &h); err != nil {
		return Head{}, err
	}
	if string(h.Magic[:]) != magic || h.Version != version || h.PageBytes != uint64(c.PageBytes) {
		return Head{}, errors.New("it is not a hand-off of this model, KV type and version")
	}
	if err := checkLength(int(h.Positions)); err != nil {
		return Head{}, err
	}
	head := Head{make([]int32, h.Positions), h.IsPrivate, h.Root}
	return head, binary.Read(r, binary.LittleEndian, head.Tokens)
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
		if _, err := io.ReadFull(r, piece.Bytes); err != nil {
			return err
		}
		isState := piece.Page == kv.StateIndex
		if !c.IsFinite(piece.Bytes, piece.Offset, isState) {
			return errors.New("it holds a value that is not finite")
		}
		if !isState && piece.Page < held {
			return nil
		}
		return store(piece)
	})
	trailer := make([]byte, 4+c.SummaryBytes)
	if err == nil {
		_, err = io.ReadFull(r, trailer)
	}
	return int(min(binary.LittleEndian.Uint32(trailer), uint32(positions))), trailer[4:], err
}
