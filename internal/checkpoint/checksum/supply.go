package checksum

import (
	"context"
	"fmt"
	"io"
	"math"
)

// maxReadAheadBytes bounds what is fetched beyond a read on demand.
const maxReadAheadBytes = 8 << 20

// Supply is a partial file, which need not exist yet, and the way to what it lacks.
type Supply struct {
	Path string
	// Add puts at least the blocks that spans touch in the file. If it is nil, nothing can be added.
	Add func(ctx context.Context, spans []Span) error
	// Sources is set if Add converts, and does not just download. For each list of spans, it returns the downloads that Add reads.
	// It takes as much memory as Add.
	Sources func(ctx context.Context, lists [][]Span) ([][]Portion, error)
}

// Portion is some spans of a partial file.
type Portion struct {
	*Supply
	Spans []Span
}

// Bytes is the most that the portion takes on disk.
func (p Portion) Bytes() int64 { return TotalBytes(wholeBlocks(p.Spans, math.MaxInt64/2)) }

// MissingBytes is how much of that is yet to be added.
func (p Portion) MissingBytes() int64 {
	f, err := OpenPartial(p.Path)
	if err != nil {
		return p.Bytes()
	}
	defer f.Close()
	missing, err := f.Missing(p.Spans...)
	if err != nil {
		return p.Bytes()
	}
	return TotalBytes(missing)
}

// Has reports whether the file has all of spans.
func (s Supply) Has(spans ...Span) bool {
	f, err := OpenPartial(s.Path)
	if err != nil {
		return false
	}
	defer f.Close()
	missing, err := f.Missing(spans...)
	return err == nil && len(missing) == 0
}

// Provide adds what the file lacks of spans. If that is nothing, it writes nothing and waits for no one.
func (s Supply) Provide(ctx context.Context, spans ...Span) error {
	switch {
	case s.Has(spans...):
		return nil
	case s.Add == nil:
		return fmt.Errorf("%s: %w", s.Path, ErrAbsent)
	}
	return s.Add(ctx, spans)
}

// Open opens the file, once it has its first block.
func (s Supply) Open(ctx context.Context) (*File, error) {
	if err := s.Provide(ctx, Span{0, BlockBytes}); err != nil {
		return nil, err
	}
	return OpenPartial(s.Path)
}

// OnDemand reads the open file, and adds what a read lacks, as long as ctx lasts. It is for a header, whose size is not known
// before it is read, so it reads further ahead the further it has come.
func (s Supply) OnDemand(ctx context.Context, file *File) io.ReaderAt {
	return readerFunc(func(p []byte, offset int64) (int, error) {
		end := offset + int64(len(p))
		missing, err := file.Missing(Span{offset, end})
		if len(missing) > 0 {
			err = s.Provide(ctx, Span{offset, end + min(offset, maxReadAheadBytes)})
		}
		if err != nil {
			return 0, err
		}
		return file.ReadAt(p, offset)
	})
}

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }
