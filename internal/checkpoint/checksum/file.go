package checksum

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/zeebo/xxh3"
)

// Errors for errors.Is.
var (
	ErrDamaged    = errors.New("the file is damaged") // it does not match its checksums
	ErrNotRegular = errors.New("it is not a regular file")
)

// Remedy tells the user how to replace a damaged file.
type Remedy string

// The remedies, by where a file came from.
const (
	Reconvert Remedy = "make it again with 'sluice pull' of the repository or checkpoint that it came from, " +
		"or if it is not in the cache with 'sluice convert --output'"
	Refetch Remedy = "fetch it again with 'sluice pull' of the repository that it came from"
	Repack  Remedy = "make it again with 'sluice experts pack'"
)

func (r Remedy) Damaged(flaw string) error { return fmt.Errorf("%w: %s; %s", ErrDamaged, flaw, r) }

// File is an open file whose reads are checked, if it has a table. It is safe for concurrent use.
// Its errors leave it to the caller to name the file.
type File struct {
	Info os.FileInfo // as it was when it was opened

	content      *os.File
	table        *os.File // content itself, a sidecar, or nil
	tableStart   int64
	contentStart int64 // 0 unless the file is partial
	footer       footer
	remedy       Remedy
}

// Open opens a regular file that is whole, and finds its table. remedy is for a file that holds its own.
func Open(path string, remedy Remedy) (*File, error) {
	content, err := openRegular(path)
	if err != nil {
		return nil, err
	}
	f := &File{content: content, remedy: remedy}
	if err := f.findTable(path); err != nil {
		f.Close()
		return nil, err
	}
	return f, nil
}

func openRegular(path string) (*os.File, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // Opening a pipe would block.
		return nil, ErrNotRegular
	}
	return os.Open(path)
}

func (f *File) findTable(path string) (err error) {
	_, isPartial, err := readPartialHead(f.content)
	if err != nil {
		return err
	}
	if isPartial {
		return ErrPartial
	}
	f.Info, err = f.content.Stat()
	if err != nil {
		return err
	}
	sidecar := findSidecar(path)
	if sidecar != "" {
		f.remedy = Refetch
	}
	// A download may hold a table too. That one has the same digest in every copy of the file.
	found, err := f.readFooter(f.content)
	if found || err != nil || sidecar == "" {
		return err
	}
	table, err := os.Open(sidecar)
	if err != nil {
		return err
	}
	found, err = f.readFooter(table)
	if found {
		return err
	}
	table.Close()
	if err != nil {
		return err
	}
	return f.remedy.Damaged("its checksums in " + sidecar + " are unreadable")
}

// readFooter takes the table that file ends with, if it ends with one.
func (f *File) readFooter(file *os.File) (found bool, err error) {
	info, err := file.Stat()
	if err != nil || info.Size() < footerBytes {
		return false, err
	}
	var footer footer
	err = binary.Read(io.NewSectionReader(file, info.Size()-footerBytes, footerBytes), binary.LittleEndian, &footer)
	if err != nil || string(footer.Magic[:]) != magic {
		return false, err
	}
	f.table, f.footer = file, footer
	if footer.Version != version {
		flaw := fmt.Sprintf("its checksums claim version %d, which only a newer Sluice could have written", footer.Version)
		return true, f.remedy.Damaged(flaw)
	}
	f.tableStart = info.Size() - TableBytes(footer.ContentBytes)
	contentBytes := f.tableStart
	if file != f.content {
		contentBytes = f.Info.Size()
	}
	if footer.ContentBytes != contentBytes || contentBytes < 0 || file != f.content && f.tableStart != 0 {
		return true, f.remedy.Damaged("its size does not match its checksums")
	}
	return true, nil
}

// HasTable reports whether reads are checked.
func (f *File) HasTable() bool { return f.table != nil }

// HasRemainsOfTable reports whether a file that ends with no table has one at offset, which was overwritten,
// cut short or added to.
func (f *File) HasRemainsOfTable(offset int64) bool {
	if f.Info.Size() == offset+TableBytes(offset) {
		return true
	}
	block, first := make([]byte, min(BlockBytes, offset)), make([]byte, sumBytes)
	_, blockErr := f.content.ReadAt(block, 0)
	_, sumErr := f.content.ReadAt(first, offset)
	return blockErr == nil && sumErr == nil && sum(block) == binary.LittleEndian.Uint32(first)
}

// Digest stands for all of the content. It is 0 without a table, and for a partial file.
func (f *File) Digest() uint64 { return f.footer.Digest }

// ContentBytes is the file's size, less a table that it holds.
func (f *File) ContentBytes() int64 {
	if f.HasTable() {
		return f.footer.ContentBytes
	}
	return f.Info.Size()
}

// Check compares content that the caller has read with the table, which must exist. offset is the
// start of a block, and blocks ends with a block or with the content.
// It returns the number of bytes before the first block that fails.
func (f *File) Check(blocks []byte, offset int64) (passed int, err error) {
	const groupBlocks = 512 // whose checksums are read at once
	var sums [groupBlocks * sumBytes]byte
	for group := range slices.Chunk(blocks, groupBlocks*BlockBytes) {
		want := sums[:TableBytes(int64(len(group)))-footerBytes]
		if _, err := f.table.ReadAt(want, f.sumOffset(offset)); err != nil {
			return passed, fmt.Errorf("read its checksums: %w", err)
		}
		for block := range slices.Chunk(group, BlockBytes) {
			if err := f.checkBlock(block, offset, binary.LittleEndian.Uint32(want)); err != nil {
				return passed, err
			}
			want = want[sumBytes:]
			offset += BlockBytes
			passed += len(block)
		}
	}
	return passed, nil
}

func (f *File) checkBlock(block []byte, offset int64, want uint32) error {
	switch {
	case f.IsPartial() && want == 0:
		return fmt.Errorf("the bytes at offset %d: %w", offset, ErrAbsent)
	case f.IsPartial() && partialSum(block) == want || sum(block) == want:
		return nil
	}
	return f.remedy.Damaged(fmt.Sprintf("the %d bytes at offset %d do not match their checksum", len(block), offset))
}

// ReadStored is ReadAt that goes on into a table which follows the content. That has no checksums of its own.
func (f *File) ReadStored(p []byte, offset int64) (int, error) {
	n, err := f.ReadAt(p, offset)
	if !errors.Is(err, io.EOF) {
		return n, err
	}
	more, err := f.content.ReadAt(p[n:], f.contentStart+offset+int64(n))
	return n + more, err
}

// ReadAt reads the content as [io.ReaderAt] does, and counts only bytes that passed the check.
func (f *File) ReadAt(p []byte, offset int64) (n int, err error) {
	if !f.HasTable() || offset < 0 {
		return f.content.ReadAt(p, offset)
	}
	var edge [BlockBytes]byte // for a block of which p takes only a part
	for n < len(p) {
		at := offset + int64(n)
		if at >= f.ContentBytes() {
			return n, io.EOF
		}
		rest, skip := p[n:], int(at%BlockBytes)
		isWhole := skip == 0 && len(rest) >= BlockBytes
		blocks := edge[:]
		if isWhole {
			blocks = rest[:len(rest)-len(rest)%BlockBytes]
		}
		start := at - int64(skip)
		blocks = blocks[:min(int64(len(blocks)), f.ContentBytes()-start)]
		if _, err := f.content.ReadAt(blocks, f.contentStart+start); err != nil {
			return n, err
		}
		passed, err := f.Check(blocks, start)
		if isWhole {
			n += passed
		} else if err == nil {
			n += copy(rest, blocks[skip:])
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// Verify checks all that the file holds. Its table must exist. It tells progress the bytes done so far.
func (f *File) Verify(ctx context.Context, progress func(bytes int64)) error {
	if f.IsPartial() {
		return f.verifyHeld(ctx, progress, func(_ int64, flaw error) error { return flaw })
	}
	buffer := make([]byte, min(1<<20, f.ContentBytes()))
	for done := int64(0); done < f.ContentBytes(); {
		if err := ctx.Err(); err != nil {
			return err
		}
		n, err := f.ReadAt(buffer[:min(int64(len(buffer)), f.ContentBytes()-done)], done)
		if err != nil {
			return err
		}
		done += int64(n)
		progress(done)
	}
	digest := xxh3.New()
	sums := io.NewSectionReader(f.table, f.tableStart, TableBytes(f.ContentBytes())-footerBytes)
	if _, err := io.Copy(digest, sums); err != nil {
		return err
	}
	if digest.Sum64() != f.Digest() {
		return f.remedy.Damaged("its checksums do not match their digest")
	}
	return nil
}

func (f *File) Close() error {
	if f.HasTable() && f.table != f.content {
		f.table.Close() // it was only read
	}
	return f.content.Close()
}
