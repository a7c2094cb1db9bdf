package constrain

import "encoding/binary"

// A snapshot is one state, serialized as varints: the number of frames, node, count and stack of each, the bytes matched
// of stringEnd, and then for each thread the distance from the last one's node, and its stack.

func appendNumbers(snapshot []byte, numbers ...int32) []byte {
	for _, number := range numbers {
		snapshot = binary.AppendUvarint(snapshot, uint64(number))
	}
	return snapshot
}

func firstSnapshot(grammar *Grammar) []byte { return appendNumbers(nil, 0, 0, int32(grammar.start), 0) }

// save returns the snapshot of a state, with only the frames that it uses.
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

	snapshot := appendNumbers(nil, used)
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
		snapshot = appendNumbers(snapshot, int32(f.node), f.count, lastID-newIDs[f.stack]) // a distance is mostly one byte
	}
	snapshot = appendNumbers(snapshot, int32(a.states[id].kernel[0]))
	last := Never
	for _, t := range threads {
		snapshot, last = appendNumbers(snapshot, int32(t.node-last), newIDs[t.stack]), t.node
	}
	return snapshot
}

// load leaves the automaton with only the state of a snapshot, and returns that.
func (a *automaton) load(snapshot []byte) stateID {
	take := func() int32 {
		number, size := binary.Uvarint(snapshot)
		snapshot = snapshot[size:]
		return int32(number)
	}
	a.reset()
	for i := range take() {
		a.frameID(frame{node: Node(take()), count: take(), stack: i + 1 - take()})
	}
	a.kernel = append(a.kernel[:0], byte(take()))
	for at := Never; len(snapshot) > 0; {
		at += Node(take())
		a.kernel = appendThread(a.kernel, at, take())
	}
	return a.stateID(a.kernel)
}
