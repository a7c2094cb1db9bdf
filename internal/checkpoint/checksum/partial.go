package checksum

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/sluice/sluice/internal/round"
)

// A partial file holds some blocks of a content, each at its place, and has holes for the others:
//
//	8 bytes                  "SLUIPART"
//	8 bytes                  the version
//	8 bytes                  the content's size
//	from 4 KiB on            4 bytes for each block: 0 if it is absent, or else its checksum, with 1 in place of 0
//	from the next 64 KiB on  the content
//
// It does not start as the content does, so no program takes it for the whole. A block is on the disk before its checksum
// is written, so the file is valid wherever its writer dies.
const (
	// PartialSuffix ends the name of a partial file.
	PartialSuffix = ".part-v1"

	partialMagic      = "SLUIPART"
	partialVersion    = 1
	partialTableStart = BlockBytes
	contentAlignment  = 1 << 16 // for direct reads
	maxContentBytes   = 1 << 44
)

// Errors for errors.Is.
var (
	ErrPartial = errors.New("it holds only some layers of a model; name the repository or checkpoint that it came from, with --layers")
	ErrAbsent  = errors.New("this part of the model has not been fetched")
)

// Refill is the remedy for a partial file.
const Refill Remedy = "mend it with 'sluice pull --layers' of the repository or checkpoint that it came from"

type partialHead struct {
	Magic        [8]byte
	Version      uint64
	ContentBytes int64
}

func partialContentStart(contentBytes int64) int64 {
	return round.Up(partialTableStart+TableBytes(contentBytes)-footerBytes, contentAlignment)
}

func partialSum(block []byte) uint32 { return max(sum(block), 1) }

// readPartialHead tells a failed read from a file that has no head, which the next writer would replace.
func readPartialHead(file *os.File) (head partialHead, found bool, err error) {
	err = binary.Read(io.NewSectionReader(file, 0, partialTableStart), binary.LittleEndian, &head)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return head, false, nil
	}
	return head, string(head.Magic[:]) == partialMagic, err
}

// OpenPartial opens a partial file. A read of an absent block fails with [ErrAbsent]. Blocks that are added later can be read at once.
func OpenPartial(path string) (*File, error) {
	content, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	f, err := asPartial(content)
	if err != nil {
		content.Close()
	}
	return f, err
}

func asPartial(content *os.File) (*File, error) {
	info, err := content.Stat()
	if err != nil {
		return nil, err
	}
	head, found, err := readPartialHead(content)
	if err != nil {
		return nil, err
	}
	bytes := head.ContentBytes
	if !found || head.Version != partialVersion || bytes < 0 || bytes > maxContentBytes || info.Size() != partialContentStart(bytes)+bytes {
		return nil, Refill.Damaged("its start is unreadable, or does not match its size")
	}
	return &File{
		Info: info, content: content, table: content, tableStart: partialTableStart, contentStart: partialContentStart(bytes),
		footer: footer{ContentBytes: bytes}, remedy: Refill,
	}, nil
}

// IsPartial reports whether the file came from [OpenPartial].
func (f *File) IsPartial() bool { return f.contentStart > 0 }

// ContentStart is where the content lies in the file, for a caller that reads it by itself.
func (f *File) ContentStart() int64 { return f.contentStart }

// Missing returns, in order, the blocks that spans touch and that a partial file lacks.
func (f *File) Missing(spans ...Span) ([]Span, error) { return f.find(spans, false) }

// Held returns, in order, the blocks that a partial file has.
func (f *File) Held() ([]Span, error) { return f.find([]Span{{0, f.ContentBytes()}}, true) }

func (f *File) find(spans []Span, wantsHeld bool) (found []Span, err error) {
	const stepBytes = 16384 * BlockBytes
	for _, piece := range Cut(wholeBlocks(spans, f.ContentBytes()), stepBytes) {
		sums, err := f.readSums(piece)
		if err != nil {
			return nil, err
		}
		for at := piece.Start; at < piece.End; at += BlockBytes {
			if isHeld := binary.LittleEndian.Uint32(sums) != 0; isHeld == wantsHeld {
				found = extend(found, Span{at, min(at+BlockBytes, piece.End)}, 0)
			}
			sums = sums[sumBytes:]
		}
	}
	return found, nil
}

func (f *File) readSums(blocks Span) ([]byte, error) {
	sums := make([]byte, TableBytes(blocks.End-blocks.Start)-footerBytes)
	if _, err := f.table.ReadAt(sums, f.sumOffset(blocks.Start)); err != nil {
		return nil, fmt.Errorf("read its checksums: %w", err)
	}
	return sums, nil
}

func (f *File) sumOffset(offset int64) int64 { return f.tableStart + offset/BlockBytes*sumBytes }

// verifyHeld checks all blocks of a partial file. damaged gets the offset of each that fails, and may end the check with an error.
func (f *File) verifyHeld(ctx context.Context, progress func(bytes int64), damaged func(offset int64, flaw error) error) error {
	held, err := f.Held()
	if err != nil {
		return err
	}
	buffer, done := make([]byte, 1<<20), int64(0)
	for _, piece := range Cut(held, int64(len(buffer))) {
		for at := piece.Start; at < piece.End; {
			n, err := f.ReadAt(buffer[:piece.End-at], at)
			at += int64(n)
			if errors.Is(err, ErrDamaged) {
				err = damaged(at, err)
				at += BlockBytes
			}
			if err != nil {
				return err
			}
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		done += piece.End - piece.Start
		progress(done)
	}
	return nil
}
