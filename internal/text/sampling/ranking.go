package sampling

import "math"

// ranking finds the largest logits in one pass. It keeps its memory between calls.
type ranking struct {
	heap []Scored // the worst token is at the root
}

// best returns the k largest logits, largest first. Ties go to the lower token, and -Inf is left out.
func (r *ranking) best(logits []float32, k int) ([]Scored, error) {
	heap := r.heap[:0]
	bar := float32(math.Inf(-1)) // what a logit must beat
	for i := nextAbove(logits, 0, bar); i < len(logits); i = nextAbove(logits, i+1, bar) {
		entry := Scored{int32(i), logits[i]}
		if !(entry.Score <= math.MaxFloat32) {
			return nil, ErrNotFinite
		}
		if len(heap) == k {
			sink(heap, entry)
		} else {
			heap = rise(heap, entry)
		}
		if len(heap) == k {
			bar = heap[0].Score
		}
	}
	if len(heap) == 0 {
		return nil, ErrNotFinite
	}
	for end := len(heap) - 1; end > 0; end-- {
		worst := heap[0]
		sink(heap[:end], heap[end])
		heap[end] = worst
	}
	r.heap = heap
	return heap, nil
}

// nextAbove returns the first index from i whose logit is above bar or is NaN, or len(logits). Sampling spends most
// of its time here, so the loop is unrolled.
func nextAbove(logits []float32, i int, bar float32) int {
	for ; i+8 <= len(logits); i += 8 {
		b := (*[8]float32)(logits[i : i+8])
		low := b[0] <= bar && b[1] <= bar && b[2] <= bar && b[3] <= bar &&
			b[4] <= bar && b[5] <= bar && b[6] <= bar && b[7] <= bar
		if !low {
			break
		}
	}
	for i < len(logits) && logits[i] <= bar {
		i++
	}
	return i
}

func worse(a, b Scored) bool {
	return a.Score < b.Score || a.Score == b.Score && a.Token > b.Token
}

// rise adds entry to the heap.
func rise(heap []Scored, entry Scored) []Scored {
	i := len(heap)
	heap = append(heap, entry)
	for ; i > 0 && worse(entry, heap[(i-1)/2]); i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = entry
	return heap
}

// sink replaces the heap's root with entry.
func sink(heap []Scored, entry Scored) {
	i := 0
	for child := 1; child < len(heap); child = 2*i + 1 {
		if child+1 < len(heap) && worse(heap[child+1], heap[child]) {
			child++
		}
		if !worse(heap[child], entry) {
			break
		}
		heap[i] = heap[child]
		i = child
	}
	heap[i] = entry
}
