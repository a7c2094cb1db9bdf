package pace

import "slices"

// Line orders the messages that wait for a link, by self-clocked fair queueing: a message goes after about as many
// bytes of each other sender as it has itself. So small ones overtake large ones, and none starves.
// The zero value is empty. It is for one goroutine at a time.
type Line[T any] struct {
	places []place[T] // by finish
	clock  int64      // the finish of the message that left last
}

type place[T any] struct {
	message T
	finish  int64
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
	l.places = slices.Insert(l.places, at, place[T]{message, finish})
}

// Next removes the message whose turn it is. The line must not be empty.
func (l *Line[T]) Next() T {
	first := l.places[0]
	l.places, l.clock = slices.Delete(l.places, 0, 1), first.finish
	return first.message
}

// Remove removes the messages that match, and reports whether there were any.
func (l *Line[T]) Remove(matches func(T) bool) bool {
	before := len(l.places)
	l.places = slices.DeleteFunc(l.places, func(p place[T]) bool { return matches(p.message) })
	return len(l.places) < before
}
