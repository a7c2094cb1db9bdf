// Package checksum finds damage in the large files that Sluice writes or downloads, as they are read.
//
// A table holds one checksum for each block of a file's content. It follows the content of a file that
// Sluice writes, where readers of GGUF do not look, and lies in a sidecar for a download, which must not change:
//
//	4 bytes for each block   the low half of its XXH3; the last block may be short
//	8 bytes                  "SLUICSUM"
//	8 bytes                  the version
//	8 bytes                  the content's size
//	8 bytes                  the digest: XXH3 of the blocks' checksums
//
// Numbers are little endian. A block is what direct reads are aligned to, so that checking one takes no
// more of the content. The table is a thousandth of the content, too much to hold, and is read as needed.
//
// A partial file (partial.go) has only some blocks of a content, and its table also says which.
package checksum

import (
	"encoding/binary"

	"github.com/zeebo/xxh3"
)

// BlockBytes is the size of what one checksum covers.
const BlockBytes = 4096

const (
	sumBytes    = 4
	magic       = "SLUICSUM"
	version     = 1
	footerBytes = 32
)

// TableBytes is the size of the table for so much content.
func TableBytes(contentBytes int64) int64 {
	return (contentBytes+BlockBytes-1)/BlockBytes*sumBytes + footerBytes
}

func sum(block []byte) uint32 { return uint32(xxh3.Hash(block)) }

// Builder makes the table of what is written to it. Its zero value is ready for use.
type Builder struct {
	sums    []byte
	partial []byte // the start of a block
	bytes   int64
}

// Write never fails.
func (b *Builder) Write(p []byte) (int, error) {
	b.bytes += int64(len(p))
	for rest := p; len(rest) > 0; {
		n := min(len(rest), BlockBytes-len(b.partial))
		block := rest[:n]
		rest = rest[n:]
		if n < BlockBytes {
			b.partial = append(b.partial, block...)
			block = b.partial
		}
		if len(block) == BlockBytes {
			b.endBlock(block)
		}
	}
	return len(p), nil
}

func (b *Builder) endBlock(block []byte) {
	b.sums = binary.LittleEndian.AppendUint32(b.sums, sum(block))
	b.partial = b.partial[:0]
}

// Finish returns the table. Nothing may be written afterwards.
func (b *Builder) Finish() []byte {
	if len(b.partial) > 0 {
		b.endBlock(b.partial)
	}
	end := footer{[8]byte([]byte(magic)), version, b.bytes, xxh3.Hash(b.sums)}
	table, _ := binary.Append(b.sums, binary.LittleEndian, end) // fails only for a type without a fixed size
	return table
}

// footer ends a table.
type footer struct {
	Magic        [8]byte
	Version      uint64
	ContentBytes int64
	Digest       uint64
}
