package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/kernels"
)

// span is a piece of a segment.
type span struct {
	*device.Segment
	firstRow int // the segment's, in the batch
	from, to int
}

// head returns a KV head's bytes in the sequence's page with that index.
func (s span) head(heads *device.Heads, index, head int) []byte {
	p, offset := s.Locate(*heads, index)
	if p := p.(*page); p.positions < kernels.PagePositions {
		return p.bytes(offset+head*heads.Dims.Bytes(), offset+(head+1)*heads.Dims.Bytes())
	}
	return p.(*page).data[offset+head*heads.Dims.Bytes():]
}

// split cuts each segment's perRow items for each row into spans of at most size.
func split(spans []span, segments []device.Segment, perRow, size int) []span {
	firstRow := 0
	for i := range segments {
		firstRow += segments[i].Skip
		items := segments[i].Rows * perRow
		for from := 0; from < items; from += size {
			spans = append(spans, span{&segments[i], firstRow, from, min(from+size, items)})
		}
		firstRow += segments[i].Rows
	}
	return spans
}

// storeKVJob has a task for each span of rows and each head.
type storeKVJob struct {
	keys, values *buffer
	heads        device.Heads
	spans        []span
}

func (j *storeKVJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		s, head, dims := j.spans[task%len(j.spans)], task/len(j.spans), j.heads.Dims
		for i := s.from; i < s.to; i++ {
			position, row := s.Position+i, s.firstRow+i
			stored := s.head(&j.heads, position/kernels.PagePositions, head)
			var value []float32
			if !dims.IsLatent {
				value = j.values.row(row)[head*dims.Value:][:dims.Value]
			}
			t.StoreKV(stored, position%kernels.PagePositions, dims, j.keys.row(row)[head*dims.Key:][:dims.Key], value)
		}
	}
}

func (d *Device) StoreKV(keys, values device.Buffer, segments []device.Segment, heads device.Heads) {
	j := &d.storingKVs
	*j = storeKVJob{keys: keys.(*buffer), heads: heads, spans: split(j.spans[:0], segments, 1, kernels.PagePositions)}
	if !heads.Dims.IsLatent {
		j.values = values.(*buffer)
	}
	d.run(j, len(j.spans)*heads.KVs)
}
