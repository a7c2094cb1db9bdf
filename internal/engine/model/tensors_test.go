package model

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"os"
	"slices"
	"testing"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// watchedFile keeps the spans that were read.
type watchedFile struct {
	*bytes.Reader
	reads chan<- checksum.Span
}

func (f watchedFile) ReadAt(p []byte, offset int64) (int, error) {
	f.reads <- checksum.Span{Start: offset, End: offset + int64(len(p))}
	return f.Reader.ReadAt(p, offset)
}

// A tiny model's tensors share blocks, so a ring of partial files would not miss one. This goes by the byte.
func TestAPartReadsOnlyItsTensors(t *testing.T) {
	paths := map[string]string{}
	for _, family := range testmodel.Families() {
		paths[family], _, _ = testmodel.Family(t, family)
	}
	for name, path := range paths {
		content, reads := must(os.ReadFile(path)), make(chan checksum.Span, 1<<16)
		file := must(gguf.OpenWith(func(string) (io.ReaderAt, int64, error) {
			return watchedFile{bytes.NewReader(content), reads}, int64(len(content)), nil
		}, path))
		cuts := must(Describe(file)).cuts()
		for i := range len(cuts) - 1 {
			m := must(Describe(file))
			check(m.Select(Selection{exact: Range{cuts[i], cuts[i+1]}}))
			if m.HasPredictionHead() && m.fileHead != nil {
				check(m.UsePredictionHead())
			}
			for len(reads) > 0 { // of the header
				<-reads
			}
			check(m.Load(t.Context(), newCPU(t, m, 1), nil, Capacity{PrefillRows: 4, DecodeRows: 1}))
			var listed []checksum.Span
			for _, tensor := range m.Tensors(m.Range) {
				listed = append(listed, checksum.Span{Start: tensor.Offset, End: tensor.Offset + tensor.Bytes})
			}
			listed = checksum.Merge(listed, 0)
			used := slices.Concat(listed, spansOnDisk(m))
			for len(reads) > 0 {
				used = append(used, <-reads)
			}
			if more := checksum.TotalBytes(checksum.Merge(used, 0)) - checksum.TotalBytes(listed); more > 0 {
				t.Errorf("layers %s of %s read %d bytes beyond their tensors", m.Range, name, more)
			}
			for _, tensor := range m.Tensors(m.Range) {
				var layer int
				_, err := fmt.Sscanf(tensor.Name, "blk.%d.", &layer)
				if isElsewhere := err == nil && !m.holds(layer) && layer < m.Layers; isElsewhere && tensor.Bytes > 1<<10 {
					t.Errorf("layers %s of %s fetch %s", m.Range, name, tensor.Name)
				}
			}
		}
	}
}

// spansOnDisk returns what is read after Load: the experts and the n-gram table.
func spansOnDisk(m *Model) (spans []checksum.Span) {
	for _, matrices := range m.ExpertShape.Layers[m.Range.First:m.Range.End] {
		for _, w := range matrices {
			last := w.Offset + int64(m.Experts-1)*cmp.Or(w.Stride, int64(w.Bytes))
			spans = append(spans, checksum.Span{Start: w.Offset, End: last + int64(w.Bytes)})
		}
	}
	if m.holdsTable() {
		table := m.table.shape.Tensor
		spans = append(spans, checksum.Span{Start: table.Offset, End: table.Offset + table.Bytes})
	}
	return spans
}
