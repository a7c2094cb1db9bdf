package pace

import "slices"

// Line orders the messages that wait for a link, by fair queueing: they leave in the order in which they would end
// if all shared the link evenly. So small ones overtake large ones, and none starves.
// The zero value is empty. It is for one goroutine at a time.
type Line[T any] struct {
	places []place[T] // by finish
	clock  int64      // the bytes of a waiting message that such a link would have carried so far
}

type place[T any] struct {
	message   T
	sizeBytes int
	finish    int64
}

// Len is how many messages wait.
func (l *Line[T]) Len() int { return len(l.places) }

// Join adds a message.
func (l *Line[T]) Join(message T, sizeBytes int) {
	finish := l.clock + int64(sizeBytes)
	at := len(l.places)
	for at > 0 && l.places[at-1].finish > finish {
		at--
	}
	l.places = slices.Insert(l.places, at, place[T]{message, sizeBytes, finish})
}

// Next removes the message whose turn it is. The line must not be empty.
func (l *Line[T]) Next() T {
	first := l.places[0]
	l.clock += int64(max(first.sizeBytes/len(l.places), 1))
	l.places = slices.Delete(l.places, 0, 1)
	return first.message
}

// Remove removes the messages that match, and reports whether there were any.
func (l *Line[T]) Remove(matches func(T) bool) bool {
	before := len(l.places)
	l.places = slices.DeleteFunc(l.places, func(p place[T]) bool { return matches(p.message) })
	return len(l.places) < before
}
