package pace

import "slices"

// FairQueue orders the messages that wait for a link, by fair queueing: they leave in the order in which they would end
// if all shared the link evenly. So small ones overtake large ones, and none starves.
// The zero value is empty. It is for one goroutine at a time.
type FairQueue[T any] struct {
	entries     []entry[T] // by finish
	virtualTime int64      // the bytes of each waiting message that an evenly shared link would have sent
}

type entry[T any] struct {
	message   T
	sizeBytes int
	finish    int64
}

func (q *FairQueue[T]) Len() int { return len(q.entries) }

func (q *FairQueue[T]) Push(message T, sizeBytes int) {
	finish := q.virtualTime + int64(sizeBytes)
	at := len(q.entries)
	for at > 0 && q.entries[at-1].finish > finish {
		at--
	}
	q.entries = slices.Insert(q.entries, at, entry[T]{message, sizeBytes, finish})
}

// Pop removes the message whose turn it is. The queue must not be empty.
func (q *FairQueue[T]) Pop() T {
	first := q.entries[0]
	q.virtualTime += int64(max(first.sizeBytes/len(q.entries), 1))
	q.entries = slices.Delete(q.entries, 0, 1)
	return first.message
}

// Remove removes the messages that match, and reports whether there were any.
func (q *FairQueue[T]) Remove(matches func(T) bool) bool {
	before := len(q.entries)
	q.entries = slices.DeleteFunc(q.entries, func(p entry[T]) bool { return matches(p.message) })
	return len(q.entries) < before
}
