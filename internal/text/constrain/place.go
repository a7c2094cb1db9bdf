package constrain

import "encoding/binary"

// A place is one state apart from its automaton. It is a list of varints: the number of frames, node, count and stack
// of each, the bytes matched of stringEnd, and then of each thread the distance from the last one's node, and its stack.

func appendNumbers(place []byte, numbers ...int32) []byte {
	for _, number := range numbers {
		place = binary.AppendUvarint(place, uint64(number))
	}
	return place
}

func firstPlace(grammar *Grammar) []byte { return appendNumbers(nil, 0, 0, int32(grammar.start), 0) }

// save returns the place of a state, with only the frames that it uses.
func (a *automaton) save(id stateID) []byte {
	threads := a.states[id].appendThreads(a.pending[:0])
	isUsed := make([]bool, len(a.frames))
	for _, t := range threads {
		isUsed[t.stack] = true
	}
	var used int32
	for i := len(a.frames) - 1; i > 0; i-- {
		if f := a.frames[i]; isUsed[i] {
			used++
			isUsed[f.stack] = true
			if f.node == Never {
				isUsed[f.count] = true
			}
		}
	}

	place := appendNumbers(nil, used)
	newIDs, lastID := make([]int32, len(a.frames)), int32(0)
	for i, f := range a.frames {
		if i == 0 || !isUsed[i] {
			continue
		}
		lastID++
		newIDs[i] = lastID
		if f.node == Never {
			f.count = newIDs[f.count]
		}
		place = appendNumbers(place, int32(f.node), f.count, lastID-newIDs[f.stack]) // a distance is mostly one byte
	}
	place = appendNumbers(place, int32(a.states[id].kernel[0]))
	last := Never
	for _, t := range threads {
		place, last = appendNumbers(place, int32(t.node-last), newIDs[t.stack]), t.node
	}
	return place
}

// load leaves the automaton with only the state of a place, and returns that.
func (a *automaton) load(place []byte) stateID {
	take := func() int32 {
		number, size := binary.Uvarint(place)
		place = place[size:]
		return int32(number)
	}
	a.forget()
	for i := range take() {
		a.frameID(frame{node: Node(take()), count: take(), stack: i + 1 - take()})
	}
	a.kernel = append(a.kernel[:0], byte(take()))
	for at := Never; len(place) > 0; {
		at += Node(take())
		a.kernel = appendThread(a.kernel, at, take())
	}
	return a.stateID(a.kernel)
}
