package store

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
)

// Source is a file, or the shards of one, that holds a model's experts.
type Source struct {
	Path      string
	layout    Layout
	spanBytes int          // see SpanSource
	shards    []gguf.Shard // a pack is one
	offsets   []int64      // of each expert in a pack, by key; nil for the model file
	digest    string       // of the model file; see [gguf.File.Digest]

	IsUncheckedPack bool // of the version that had no checksums
}

// ModelSource reads experts from the model file, and repacks each one.
func ModelSource(model *gguf.File, layout Layout) *Source {
	return &Source{Path: model.Path, layout: layout, shards: model.Shards, digest: model.Digest()}
}

func (s *Source) Packed() bool { return s.offsets != nil }

// Pieces is the number of reads that load one expert of a layer. They may run at once.
func (s *Source) Pieces(layer int) int {
	if s.Packed() {
		return round.Pieces(s.layout.Layers[layer].SlotBytes, pieceBytes)
	}
	return len(s.layout.Layers[layer].pieces)
}

// Reader reads from a source, for one goroutine. Each has handles of its own,
// because Windows runs the reads on one handle in turn.
type Reader struct {
	source *Source
	files  []*file // by shard
	buffer []byte
	shared *Readers
}

// Readers are a source's readers, and what they share: the memory of their buffers, and the checksums.
type Readers struct {
	All    []*Reader
	memory []byte
	tables []*checksum.File // by shard
	passed [][]atomic.Bool  // by key and piece: it has been checked
}

// NewReaders opens the source count times. wrap may be nil.
func (s *Source) NewReaders(count int, wrap Wrap) (*Readers, error) {
	size := max(s.layout.bufferBytes(), SpanBufferBytes(s.spanBytes))
	mapped, err := memory.Map(max(count*size+memory.HugePageBytes, memory.HugeFromBytes))
	if err != nil {
		return nil, err
	}
	rs := &Readers{memory: mapped}
	if err := rs.openChecksums(s); err != nil {
		return nil, errors.Join(err, rs.Close())
	}
	// The buffers lie in huge pages, and a pack leaves them untouched. A direct read into
	// small pages is scattered over hundreds of segments, which slows virtual disks severalfold.
	buffers := rs.memory[-uintptr(unsafe.Pointer(&rs.memory[0]))%memory.HugePageBytes:]
	for i := range count {
		r := &Reader{source: s, buffer: buffers[i*size:][:size], shared: rs}
		rs.All = append(rs.All, r)
		for _, shard := range s.shards {
			f, err := openFile(shard, wrap)
			if err != nil {
				return nil, errors.Join(err, rs.Close())
			}
			r.files = append(r.files, f)
		}
	}
	return rs, nil
}

func (rs *Readers) openChecksums(s *Source) error {
	remedy := checksum.Reconvert
	if s.Packed() {
		remedy = checksum.Repack
	}
	for _, shard := range s.shards {
		table, err := shard.OpenChecksums(remedy)
		if err != nil {
			return fmt.Errorf("%s: %w", shard.Path, err)
		}
		rs.tables = append(rs.tables, table)
		if !isStill(table.Info, shard) {
			return fmt.Errorf("%s: %w", shard.Path, ErrChanged)
		}
	}
	rs.passed = make([][]atomic.Bool, s.layout.Keys())
	for key := range rs.passed {
		rs.passed[key] = make([]atomic.Bool, s.Pieces(key/s.layout.Experts))
	}
	return nil
}

func (rs *Readers) Close() error {
	for _, r := range rs.All {
		for _, f := range r.files {
			f.close()
		}
	}
	for _, table := range rs.tables {
		table.Close() // it was only read
	}
	return memory.Unmap(rs.memory)
}

// Direct tells whether the file system can read past the page cache.
func (r *Reader) Direct() bool {
	return !slices.ContainsFunc(r.files, func(f *file) bool { return f.direct == nil })
}

// Read puts one piece of an expert in its place in slot, which must be aligned
// to 4 KiB, and returns the piece's size in the file. The first read of a piece
// is checked, and fails with [checksum.ErrDamaged] for as long as it is wrong.
func (r *Reader) Read(key, piece int, slot []byte, bypassCache bool) (bytes int, err error) {
	layer, expert := key/r.source.layout.Experts, key%r.source.layout.Experts
	passed := &r.shared.passed[key][piece]
	how := readMode{bypassCache: bypassCache, check: !passed.Load()}
	if r.source.Packed() {
		step := round.Up(round.Pieces(len(slot), r.source.Pieces(layer)), blockBytes)
		blocks := slot[piece*step : min((piece+1)*step, len(slot))]
		bytes, err = len(blocks), r.read(blocks, r.source.offsets[key]+int64(piece*step), len(blocks), how)
	} else {
		bytes, err = r.repack(r.source.layout.Layers[layer].pieces[piece], expert, slot, how)
	}
	if err != nil {
		return 0, fmt.Errorf("read expert %d of layer %d from %w", expert, layer, err)
	}
	passed.Store(true)
	return bytes, nil
}

type readMode struct{ bypassCache, check bool }

func (r *Reader) repack(p piece, expert int, slot []byte, how readMode) (int, error) {
	offset := p.Offset + int64(expert)*cmp.Or(p.Stride, int64(p.Bytes)) + int64(p.firstRow*p.rowBytes())
	raw, err := r.readSpan(offset, p.rows*p.rowBytes(), how)
	if err != nil {
		return 0, err
	}
	p.Format.Pack(slot[p.slot.Start:p.slot.End], raw, p.rows, p.Cols)
	return len(raw), nil
}

// read takes an offset in the source, and its error starts with the shard's name. No matrix spans two shards.
func (r *Reader) read(blocks []byte, offset int64, need int, how readMode) error {
	i := gguf.ShardAt(r.source.shards, offset)
	shard, table := &r.source.shards[i], r.shared.tables[i]
	offset -= shard.Start
	check := how.check && table.HasTable() || table.IsPartial()
	if check { // A checksum covers its whole block.
		need = max(need, int(min(int64(len(blocks)), table.ContentBytes()-offset)))
	}
	err := r.files[i].read(blocks, table.ContentStart()+offset, need, how.bypassCache)
	if err == nil && check {
		_, err = table.Check(blocks[:need], offset)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", shard.Path, err)
	}
	return nil
}
