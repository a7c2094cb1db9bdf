package sampling

import "math"

// ranking finds the largest logits in one pass. It keeps its memory between calls.
type ranking struct {
	heap []Scored // the worst token is at the root
}

// topK returns the k largest logits, largest first. Ties go to the lower token, and -Inf is left out.
func (r *ranking) topK(logits []float32, k int) ([]Scored, error) {
	heap := r.heap[:0]
	threshold := float32(math.Inf(-1)) // the k-th largest logit so far
	for i := nextAbove(logits, 0, threshold); i < len(logits); i = nextAbove(logits, i+1, threshold) {
		entry := Scored{int32(i), logits[i]}
		if !(entry.Score <= math.MaxFloat32) {
			return nil, ErrNotFinite
		}
		if len(heap) == k {
			siftDown(heap, entry)
		} else {
			heap = siftUp(heap, entry)
		}
		if len(heap) == k {
			threshold = heap[0].Score
		}
	}
	if len(heap) == 0 {
		return nil, ErrNotFinite
	}
	for end := len(heap) - 1; end > 0; end-- {
		worst := heap[0]
		siftDown(heap[:end], heap[end])
		heap[end] = worst
	}
	r.heap = heap
	return heap, nil
}

// nextAbove returns the first index from i whose logit is above threshold or is NaN, or len(logits). Sampling spends most
// of its time here, so the loop is unrolled.
func nextAbove(logits []float32, i int, threshold float32) int {
	for ; i+8 <= len(logits); i += 8 {
		b := (*[8]float32)(logits[i : i+8])
		low := b[0] <= threshold && b[1] <= threshold && b[2] <= threshold && b[3] <= threshold &&
			b[4] <= threshold && b[5] <= threshold && b[6] <= threshold && b[7] <= threshold
		if !low {
			break
		}
	}
	for i < len(logits) && logits[i] <= threshold {
		i++
	}
	return i
}

func worse(a, b Scored) bool {
	return a.Score < b.Score || a.Score == b.Score && a.Token > b.Token
}

// siftUp adds entry to the heap.
func siftUp(heap []Scored, entry Scored) []Scored {
	i := len(heap)
	heap = append(heap, entry)
	for ; i > 0 && worse(entry, heap[(i-1)/2]); i = (i - 1) / 2 {
		heap[i] = heap[(i-1)/2]
	}
	heap[i] = entry
	return heap
}

// siftDown replaces the heap's root with entry.
func siftDown(heap []Scored, entry Scored) {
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
