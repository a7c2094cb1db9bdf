package handoff

import (
	"encoding/binary"
	"errors"
	"io"
	"math"

	"github.com/sluice/sluice/internal/engine/kv"
)

// A prefix goes from one prefix cache to another in a dialogue:
//
//  1. The fetcher writes a [Want]: a header, and the symbols (int32 each).
//  2. The holder writes its [Stock].
//  3. The fetcher writes the first page that it lacks (uint32), or [Decline].
//  4. The holder writes the pages from there on, and then the state if the model has one. A zero byte follows each, and says that
//     it is valid. A holder that has lost one ends the dialogue.

const (
	wantMagic, wantVersion = "SLPX", 1
	// Decline stands for the first page if the fetcher wants none.
	Decline = math.MaxUint32
	// maxSymbols is beyond any model's context.
	maxSymbols = 1 << 24
)

type wantHeader struct {
	Magic                 [4]byte
	Version               uint32
	PageBytes, StateBytes uint64
	Root                  kv.Key
	Symbols, End          uint32
}

// Want asks for the KV of a prompt, up to the position End at most.
type Want struct {
	Root    kv.Key
	Symbols []int32
	End     int
}

// Stock is what a holder has of a Want.
type Stock struct {
	Positions uint32
	TokenNS   int64 // that its prefill takes for a token; zero if it has not measured that
}

// Put and Get write and read the dialogue's values of a fixed size.
func Put(w io.Writer, value any) error { return binary.Write(w, binary.LittleEndian, value) }
func Get(r io.Reader, value any) error { return binary.Read(r, binary.LittleEndian, value) }

func (c Codec) wantHeader(root kv.Key, symbols, end uint32) wantHeader {
	return wantHeader{[4]byte([]byte(wantMagic)), wantVersion, uint64(c.PageBytes), uint64(c.StateBytes), root, symbols, end}
}

func (c Codec) WriteWant(w io.Writer, want Want) error {
	if err := Put(w, c.wantHeader(want.Root, uint32(len(want.Symbols)), uint32(want.End))); err != nil {
		return err
	}
	return Put(w, want.Symbols)
}

// ReadWant keeps no more than the first mostSymbols.
func (c Codec) ReadWant(r io.Reader, mostSymbols int) (Want, error) {
	var h wantHeader
	if err := Get(r, &h); err != nil {
		return Want{}, err
	}
	if h != c.wantHeader(h.Root, h.Symbols, h.End) || h.Symbols > maxSymbols || h.End > h.Symbols || h.Root == (kv.Key{}) {
		return Want{}, errors.New("it is not a request for a prefix of this model, KV type and version")
	}
	want := Want{Root: h.Root, Symbols: make([]int32, min(int(h.Symbols), mostSymbols)), End: min(int(h.End), mostSymbols)}
	if err := Get(r, want.Symbols); err != nil {
		return Want{}, err
	}
	_, err := io.CopyN(io.Discard, r, 4*(int64(h.Symbols)-int64(len(want.Symbols))))
	return want, err
}

// PrefixBytes is the size of the pages of so many positions, from page first on, with the state.
func (c Codec) PrefixBytes(first, positions int) int64 {
	return int64(max(0, kv.PagesFor(positions)-first))*int64(c.PageBytes) + int64(c.StateBytes)
}

// WritePrefix writes the dialogue's last step. write writes one page, or the state for kv.StateIndex, and may use the buffer.
func (c Codec) WritePrefix(w io.Writer, first, positions int, write func(page int, buffer []byte) error) error {
	return c.eachPiece(first, positions, func(piece Piece) error {
		if piece.Offset > 0 {
			return nil
		}
		if err := write(piece.Page, piece.Bytes); err != nil {
			return err
		}
		return Put(w, byte(0))
	})
}

// ReadPrefix reads what WritePrefix wrote. What store has got of a page or the state is valid once commit is called for it.
func (c Codec) ReadPrefix(r io.Reader, first, positions int, store func(Piece) error, commit func(page int) error) error {
	return c.eachPiece(first, positions, func(piece Piece) error {
		if err := c.readPiece(r, piece); err != nil {
			return err
		}
		sizeBytes := c.PageBytes
		if piece.Page == kv.StateIndex {
			sizeBytes = c.StateBytes
		}
		if err := store(piece); err != nil || piece.Offset+len(piece.Bytes) < sizeBytes {
			return err
		}
		var mark byte
		if err := Get(r, &mark); err != nil {
			return err
		}
		if mark != 0 {
			return errors.New("a page is not marked as valid")
		}
		return commit(piece.Page)
	})
}
