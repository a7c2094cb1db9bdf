package queue

import (
	"context"
	"hash/crc32"
	"slices"
	"sort"
	"sync"

	"github.com/sluice/sluice/internal/wire/wait"
)

// index finds waiting jobs by id, which JetStream cannot, since they all have one subject. Each
// process keeps its own. It is searched from end to end, because a map would take twice the memory.
type index struct {
	mu       sync.Mutex
	entries  []entry // by rising sequence
	position uint64  // every job up to this sequence has been seen
	missed   uint64  // no echo will come of the jobs up to this sequence
	recorded uint64  // the journal has every job up to this sequence
	changed  wait.Cond
}

// entry is a job that was in the queue, and is not known to have a result.
type entry struct {
	sequence uint64
	id       string
	idSum    uint32
	seen     bool // found in the stream since the last reset, not only in the journal
	recorded bool // in the journal
	ended    bool // it is dropped at the next sweep
}

// entryBytes is the memory of an entry with a usual id, in a slice that has room to grow.
const entryBytes = 80

func sumOf(id string) uint32 { return crc32.ChecksumIEEE([]byte(id)) }

// search returns where the entries from sequence on begin. The caller holds mu.
func (x *index) search(sequence uint64) int {
	return sort.Search(len(x.entries), func(i int) bool { return x.entries[i].sequence >= sequence })
}

// entryOf finds or makes a job's entry. Two jobs can have one sequence, because a stream that has lost its last messages gives
// their sequences out again. The caller holds mu.
func (x *index) entryOf(sequence uint64, id string) *entry {
	i := x.search(sequence)
	for ; i < len(x.entries) && x.entries[i].sequence == sequence; i++ {
		if x.entries[i].id == id {
			return &x.entries[i]
		}
	}
	x.entries = slices.Insert(x.entries, i, entry{sequence: sequence, id: id, idSum: sumOf(id)})
	return &x.entries[i]
}

// update makes a change under the lock, and wakes all who wait.
func (x *index) update(change func()) {
	x.mu.Lock()
	defer x.mu.Unlock()
	change()
	for _, e := range x.entries[x.search(x.position+1):] {
		if e.sequence > x.position+1 {
			break
		}
		if e.seen {
			x.position = e.sequence
		}
	}
	x.changed.Broadcast()
}

// add takes a job that is in the stream.
func (x *index) add(sequence uint64, id string) {
	x.update(func() {
		if sequence > x.position {
			x.entryOf(sequence, id).seen = true
		}
	})
}

// miss notes that no echo will come of the jobs up to sequence.
func (x *index) miss(sequence uint64) {
	x.update(func() { x.missed = max(x.missed, sequence) })
}

// awaitGap returns the next sequences that must be read from the stream.
func (x *index) awaitGap(ctx context.Context) (first, last uint64, err error) {
	err = x.changed.Until(ctx, &x.mu, func() bool {
		first, last = x.position+1, x.missed
		return first <= last
	})
	return first, last, err
}

// skip notes that the stream has no job from first to last.
func (x *index) skip(first, last uint64) {
	x.update(func() {
		if first <= x.position+1 { // false if the index was reset meanwhile
			x.position = max(x.position, last)
		}
	})
}

// awaitPosition returns once every job up to sequence has been seen.
func (x *index) awaitPosition(ctx context.Context, sequence uint64) error {
	return x.changed.Until(ctx, &x.mu, func() bool { return x.position >= sequence })
}

func (x *index) reached() uint64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.position
}

// reset starts again after an outage, in which the stream may have lost jobs or been made anew.
func (x *index) reset() {
	x.update(func() {
		x.position, x.missed, x.recorded = 0, 0, 0
		x.entries = slices.DeleteFunc(x.entries, func(e entry) bool { return e.ended })
		for i := range x.entries {
			x.entries[i].seen, x.entries[i].recorded = false, false
		}
	})
}

// end notes that a job has its result.
func (x *index) end(sequence uint64, id string) {
	x.update(func() { x.entryOf(sequence, id).ended = true })
}

// of returns the entries with id, up to the sequence last.
func (x *index) of(id string, last uint64) (found []entry) {
	sum := sumOf(id)
	x.mu.Lock()
	defer x.mu.Unlock()
	for i := 0; i < len(x.entries) && x.entries[i].sequence <= last; i++ {
		if e := &x.entries[i]; e.idSum == sum && e.id == id && !e.ended {
			found = append(found, *e)
		}
	}
	return found
}

// sweep drops the entries that have ended. It returns how many are left, and their lowest sequence.
func (x *index) sweep() (left int, lowest uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.entries = slices.DeleteFunc(x.entries, func(e entry) bool { return e.ended })
	if len(x.entries) == 0 {
		x.entries = nil
		return 0, 0
	}
	return len(x.entries), x.entries[0].sequence
}

// pick returns the first entries that match, up to limit.
func (x *index) pick(limit int, matches func(entry) bool) []entry {
	x.mu.Lock()
	defer x.mu.Unlock()
	return pick(x.entries, limit, matches)
}

func pick(entries []entry, limit int, matches func(entry) bool) (picked []entry) {
	for i := 0; i < len(entries) && len(picked) < limit; i++ {
		if e := entries[i]; !e.ended && matches(e) {
			picked = append(picked, e)
		}
	}
	return picked
}

// awaitUnrecorded returns up to limit jobs that the journal lacks.
func (x *index) awaitUnrecorded(ctx context.Context, limit int) (picked []entry, err error) {
	err = x.changed.Until(ctx, &x.mu, func() bool {
		picked = pick(x.entries[x.search(x.recorded+1):], limit, isUnrecorded)
		if len(picked) == 0 {
			x.recorded = x.position
		}
		return len(picked) > 0
	})
	return picked, err
}

func isUnrecorded(e entry) bool { return e.seen && !e.recorded }

// record notes that the journal has these jobs.
func (x *index) record(jobs []journalEntry) {
	x.update(func() {
		for _, job := range jobs {
			x.entryOf(job.Sequence, job.ID).recorded = true
		}
	})
}
