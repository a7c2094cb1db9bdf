package gguf

import (
	"errors"
	"fmt"
	"io"
	"os"
	"sort"
	"sync"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/host/wholefile"
	"github.com/sluice/sluice/internal/round"
)

// File is an open model: one GGUF file, or all shards of a split one. It is safe for concurrent use.
type File struct {
	Header
	Path   string // of the first shard; for [OpenPart], where it would be if it were whole
	Shards []Shard

	fingerprint func() (string, error)
}

// Shard is one file of a model. The model's offsets count as if its shards were concatenated.
type Shard struct {
	Path         string
	Start, Bytes int64       // Start is aligned for direct reads
	Info         os.FileInfo // as it was when it was opened; nil if it is not on this machine

	content    io.ReaderAt
	checked    *checksum.File   // content, if it is on this machine
	supply     *checksum.Supply // nil unless content is partial
	headerHash uint64
}

// Opener gives the content and the size of a file. A [File] closes content that is an [io.Closer].
type Opener func(path string) (content io.ReaderAt, bytes int64, err error)

// Open opens the model at path, which may name any of its shards, and reads its header.
func Open(path string) (*File, error) { return OpenWith(openLocal, path) }

// OpenWith is [Open] for files that may lie elsewhere. It reads little more than their headers.
func OpenWith(open Opener, path string) (*File, error) {
	shard, header, err := openShard(open, path)
	if err != nil {
		return nil, err
	}
	f := &File{Header: *header, Path: path, Shards: []Shard{shard}}
	if splitOf(header).count > 1 {
		f, err = openSplit(open, shard, header)
		if err != nil {
			return nil, err
		}
	}
	f.fingerprint = sync.OnceValues(f.hash)
	return f, nil
}

func openLocal(path string) (io.ReaderAt, int64, error) {
	file, err := checksum.Open(path, checksum.Reconvert)
	if errors.Is(err, checksum.ErrNotRegular) {
		return nil, 0, fmt.Errorf("%s: %w: %w", path, errNotGGUF, err)
	}
	if errors.Is(err, checksum.ErrDamaged) || errors.Is(err, checksum.ErrPartial) {
		return nil, 0, fmt.Errorf("%s: %w", path, err)
	}
	if err != nil {
		return nil, 0, err
	}
	return localFile{file, wholefile.Use(path)}, file.Info.Size(), nil
}

// localFile marks content that is whole and on this machine.
type localFile struct {
	*checksum.File
	release func() // until it is called, 'sluice models rm' spares the file
}

func (f localFile) Close() error {
	f.release()
	return f.File.Close()
}

func openShard(open Opener, path string) (Shard, *Header, error) {
	content, bytes, err := open(path)
	if err != nil {
		return Shard{}, nil, err
	}
	shard := Shard{Path: path, Bytes: bytes, content: content}
	header, err := shard.readHeader()
	if err != nil {
		shard.close()
		if shard.Info != nil && (errors.Is(err, errTruncated) || errors.Is(err, errCorrupt)) {
			return Shard{}, nil, fmt.Errorf("%s: %w; delete it, then download or convert it again", path, err)
		}
		return Shard{}, nil, fmt.Errorf("%s: %w", path, err)
	}
	return shard, header, nil
}

func (p *Shard) readHeader() (header *Header, err error) {
	if partial, ok := p.content.(partialFile); ok {
		p.Info, p.checked, p.supply = partial.Info, partial.File, partial.supply
		header, p.headerHash, err = readHeader(partial.header, p.Bytes)
		return header, err
	}
	local, isLocal := p.content.(localFile)
	contentBytes := p.Bytes
	if isLocal {
		p.Info, p.checked, contentBytes = local.Info, local.File, local.ContentBytes()
	}
	header, p.headerHash, err = readHeader(p.content, contentBytes)
	if err == nil && isLocal && !local.HasTable() && local.HasRemainsOfTable(header.tensorsEnd()) {
		return nil, checksum.Reconvert.Damaged("its checksums are unreadable")
	}
	return header, err
}

// tensorsEnd is the aligned offset after the last tensor.
func (h *Header) tensorsEnd() int64 {
	alignment, _ := h.Metadata.alignment() // the header was checked
	var end int64
	for _, t := range h.Tensors {
		end = max(end, round.Up(t.Offset+t.Bytes, alignment))
	}
	return end
}

func (p Shard) close() {
	if closer, ok := p.content.(io.Closer); ok {
		closer.Close() // it was only read
	}
}

// IsLocal reports whether the model is on this machine, or can be fetched to it. If not, only its header should be used.
func (f *File) IsLocal() bool { return f.Shards[0].Info != nil }

// Bytes is the size of all shards.
func (f *File) Bytes() (total int64) {
	for _, shard := range f.Shards {
		total += shard.Bytes
	}
	return total
}

// ShardAt returns the index of the shard that an offset lies in.
func ShardAt(shards []Shard, offset int64) int {
	return sort.Search(len(shards)-1, func(i int) bool { return offset < shards[i+1].Start })
}

// ReadAt reads as [io.ReaderAt] does. A read ends with the shard that it starts in, as every tensor does.
// It fails with [checksum.ErrDamaged] if the shard has checksums, and they do not match.
func (f *File) ReadAt(p []byte, offset int64) (int, error) {
	shard := &f.Shards[ShardAt(f.Shards, offset)]
	n, err := shard.content.ReadAt(p, offset-shard.Start)
	if errors.Is(err, checksum.ErrDamaged) || errors.Is(err, checksum.ErrAbsent) {
		err = fmt.Errorf("%s: %w", shard.Path, err)
	}
	return n, err
}

// Close closes the shards. The header stays valid.
func (f *File) Close() error {
	for _, shard := range f.Shards {
		shard.close()
	}
	return nil
}
