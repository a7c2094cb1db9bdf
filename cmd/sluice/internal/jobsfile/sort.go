package jobsfile

import (
	"bufio"
	"container/heap"
	"encoding/binary"
	"io"
	"slices"
)

const (
	tupleBytes = 32
	runTuples  = 1 << 16 // are sorted in memory at once
	mergeBytes = 2 << 20 // of buffers, which the runs share
)

type tuple [tupleBytes / 8]uint64

// sorter is an external merge sort. Call add, then finish, then sorted any number of times.
type sorter struct {
	unsorted []tuple
	runs     scratch // each is sorted, and all but the last have runTuples
}

func (s *sorter) add(t tuple) error {
	s.unsorted = append(s.unsorted, t)
	if len(s.unsorted) < runTuples {
		return nil
	}
	return s.writeRun()
}

func (s *sorter) writeRun() error {
	slices.SortFunc(s.unsorted, func(a, b tuple) int { return slices.Compare(a[:], b[:]) })
	out := bufio.NewWriterSize(&s.runs, windowBytes)
	for _, t := range s.unsorted {
		encoded := out.AvailableBuffer()
		for _, word := range t {
			encoded = binary.LittleEndian.AppendUint64(encoded, word)
		}
		if _, err := out.Write(encoded); err != nil {
			return err
		}
	}
	s.unsorted = s.unsorted[:0]
	return out.Flush()
}

func (s *sorter) finish() error {
	err := s.writeRun()
	s.unsorted = nil
	return err
}

func (s *sorter) Close() error { return s.runs.Close() }

func (s *sorter) sorted() *merge {
	const runBytes = runTuples * tupleBytes
	bufferBytes := min(windowBytes, mergeBytes/(1+int(s.runs.size/runBytes)))
	m := &merge{}
	for start := int64(0); start < s.runs.size; start += runBytes {
		r := &run{rest: bufio.NewReaderSize(io.NewSectionReader(&s.runs, start, runBytes), bufferBytes)}
		if m.advance(r) {
			heap.Push(&m.runs, r)
		}
	}
	return m
}

// merge gives a sorter's tuples in order. They end early if err is set.
type merge struct {
	runs runHeap
	err  error
}

func (m *merge) more() bool { return len(m.runs) > 0 && m.err == nil }

func (m *merge) peek() tuple { return m.runs[0].head }

func (m *merge) next() tuple {
	least := m.peek()
	if m.advance(m.runs[0]) {
		heap.Fix(&m.runs, 0)
	} else {
		heap.Pop(&m.runs)
	}
	return least
}

// advance reads a run's next head, and reports whether it has one.
func (m *merge) advance(r *run) bool {
	encoded, err := r.rest.Peek(tupleBytes)
	if err != nil {
		if err != io.EOF {
			m.err = err
		}
		return false
	}
	for i := range r.head {
		r.head[i] = binary.LittleEndian.Uint64(encoded[8*i:])
	}
	_, _ = r.rest.Discard(tupleBytes) // they are in the buffer
	return true
}

type run struct {
	head tuple
	rest *bufio.Reader
}

type runHeap []*run

func (h runHeap) Len() int           { return len(h) }
func (h runHeap) Less(i, j int) bool { return slices.Compare(h[i].head[:], h[j].head[:]) < 0 }
func (h runHeap) Swap(i, j int)      { h[i], h[j] = h[j], h[i] }
func (h *runHeap) Push(r any)        { *h = append(*h, r.(*run)) }

func (h *runHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
