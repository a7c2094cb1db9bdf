package cpu

import (
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/round"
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
			key, value := j.keys.row(row)[head*dims.Key:][:dims.Key], j.values.row(row)[head*dims.Value:][:dims.Value]
			t.StoreKV(stored, position%kernels.PagePositions, key, value)
		}
	}
}

func (d *Device) StoreKV(keys, values device.Buffer, segments []device.Segment, heads device.Heads) {
	j := &d.storingKVs
	*j = storeKVJob{keys.(*buffer), values.(*buffer), heads, split(j.spans[:0], segments, 1, kernels.PagePositions)}
	d.run(j, len(j.spans)*heads.KVs)
}

// attentionJob has a task for each KV head and each span of the queries that share it. A head's tasks
// are neighbours, so that a thread finds its keys and values in cache again.
type attentionJob struct {
	out, queries *buffer
	heads        device.Heads
	spans        []span
}

func (j *attentionJob) run(t *thread, from, to int) {
	for task := from; task < to; task++ {
		s, head, h := j.spans[task%len(j.spans)], task/len(j.spans), j.heads
		sharing, sinks := h.Queries/h.KVs, t.sinks[:0]
		for query := s.from; query < s.to; query++ {
			t.queries[query-s.from] = int32((s.firstRow+query/sharing)*h.Queries + head*sharing + query%sharing)
			t.lengths[query-s.from] = int32(s.Position + query/sharing + 1)
			if h.Sinks != nil {
				sinks = append(sinks, h.Sinks.(*buffer).data[head*sharing+query%sharing])
			}
		}
		t.pages = t.pages[:0]
		for index := range round.Pieces(int(t.lengths[s.to-s.from-1]), kernels.PagePositions) {
			t.pages = append(t.pages, s.head(&h, index, head))
		}
		t.Attend(&kernels.Attention{
			Queries: kernels.Rows[float32]{Data: j.queries.data, Stride: h.Dims.Key, Index: t.queries[:s.to-s.from]},
			Out:     j.out.data, Lengths: t.lengths[:s.to-s.from], Window: h.Window, Sinks: sinks,
			Pages: t.pages, Dims: h.Dims, Scale: h.Scale,
		})
	}
}

func (d *Device) Attend(dst, queries device.Buffer, segments []device.Segment, heads device.Heads) {
	j, sharing := &d.attention, heads.Queries/heads.KVs
	*j = attentionJob{d.written(dst), queries.(*buffer), heads, split(j.spans[:0], segments, sharing, kernels.MaxQueries)}
	// A model may have fewer KV heads than there are threads. Then several read the same one.
	if perSpan := len(d.threads) / max(1, len(j.spans)*heads.KVs); perSpan > 1 {
		j.spans = split(j.spans[:0], segments, sharing, min(round.Pieces(sharing, perSpan), kernels.MaxQueries))
	}
	d.run(j, len(j.spans)*heads.KVs)
}
