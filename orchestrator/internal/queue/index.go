package queue

import (
	"cmp"
	"context"
	"hash/crc32"
	"maps"
	"slices"
	"sort"
	"strings"
	"sync"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/wait"
)

// index finds waiting jobs by key, which JetStream cannot, since they all have one subject. Each process keeps its own.
type index struct {
	mu      sync.Mutex
	entries []entry // by rising sequence
	// sequences has those of the entries, in order, by a hash of their keys. A map by key would take twice the memory.
	sequences map[uint16][]uint64
	ended     int            // entries
	demands   map[demand]int // of the entries that have not ended
	dropped   int            // entries whose memory the slice still holds

	position uint64 // every job up to this sequence has been seen
	missed   uint64 // no echo will come of the jobs up to this sequence
	recorded uint64 // the journal has every job up to this sequence
	changed  wait.Cond

	made, madeBytes int64 // all entries so far, and the memory that each takes at most, also as a result
}

// entry is a job that was in the queue, and is not known to have a result.
type entry struct {
	sequence uint64
	key      wire.Key
	checksum uint32 // of its message, once it is seen
	demand   demand // likewise
	seen     bool   // found in the stream since the last reset, not only in the journal
	recorded bool   // in the journal
	repeated bool   // a later entry has the same key
	ended    bool   // it is dropped at the next sweep
}

// The measured memory of a job beside its key: in the index while it waits, and then in JetStream while its result is stored.
const entryBytes, resultBytes = 68, 100

func hashOf(key wire.Key) uint16 { return uint16(crc32.ChecksumIEEE([]byte(key))) }

// search returns where the entries from sequence on begin. The caller holds mu.
func (x *index) search(sequence uint64) int {
	return sort.Search(len(x.entries), func(i int) bool { return x.entries[i].sequence >= sequence })
}

// find returns a job's entry, or else nil and where it belongs. Two jobs can have one sequence, because a stream that has lost
// its last messages gives their sequences out again. The caller holds mu.
func (x *index) find(sequence uint64, key wire.Key) (_ *entry, place int) {
	i := x.search(sequence)
	for ; i < len(x.entries) && x.entries[i].sequence == sequence; i++ {
		if x.entries[i].key == key {
			return &x.entries[i], i
		}
	}
	return nil, i
}

// entryOf finds or makes a job's entry. The caller holds mu.
func (x *index) entryOf(sequence uint64, key wire.Key) *entry {
	found, place := x.find(sequence, key)
	if found != nil {
		return found
	}
	x.entries = slices.Insert(x.entries, place, entry{sequence: sequence, key: key})
	x.link(&x.entries[place])
	return &x.entries[place]
}

// link makes a new entry known by its key. The caller holds mu.
func (x *index) link(made *entry) {
	hash := hashOf(made.key)
	for _, other := range slices.Backward(x.sequences[hash]) {
		if e, _ := x.find(other, made.key); e != nil && !e.ended && other < made.sequence {
			e.repeated = true // and so are those before it
			break
		} else if e != nil && !e.ended && e != made {
			made.repeated = true
		}
	}
	if x.sequences == nil {
		x.sequences = map[uint16][]uint64{}
	}
	i, _ := slices.BinarySearch(x.sequences[hash], made.sequence)
	x.sequences[hash] = slices.Insert(x.sequences[hash], i, made.sequence)

	// A waiting job's entry has its whole key. JetStream's index of results has each batch's name once.
	idBytes := len(made.key) - strings.IndexByte(string(made.key), '.')
	x.made++
	x.madeBytes += int64(max(entryBytes+len(made.key), resultBytes+idBytes))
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
func (x *index) add(job entry) {
	x.update(func() {
		if job.sequence > x.position {
			e := x.entryOf(job.sequence, job.key)
			e.seen, e.checksum = true, job.checksum
			x.setDemand(e, job.demand)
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

// fill takes all the jobs that the stream has from first to last. They go in at once, since each insertion moves all later entries.
func (x *index) fill(first, last uint64, jobs []entry) {
	x.update(func() {
		if first > x.position+1 { // the index was reset meanwhile
			return
		}
		var fresh []entry
		for _, job := range jobs {
			e, _ := x.find(job.sequence, job.key)
			switch {
			case job.sequence <= x.position:
			case e != nil:
				e.seen, e.checksum = true, job.checksum
				x.setDemand(e, job.demand)
			default:
				job.seen = true
				fresh = append(fresh, job)
				x.countDemand(job.demand, +1)
			}
		}
		from, to := x.search(first), x.search(last+1)
		merged := slices.Concat(x.entries[from:to], fresh)
		slices.SortStableFunc(merged, func(a, b entry) int { return cmp.Compare(a.sequence, b.sequence) })
		x.entries = slices.Replace(x.entries, from, to, merged...)
		for _, job := range fresh {
			e, _ := x.find(job.sequence, job.key)
			x.link(e)
		}
		x.position = max(x.position, last)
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
		x.dropEnded()
		for i := range x.entries {
			x.entries[i].seen, x.entries[i].recorded = false, false
		}
	})
}

// end notes that a job has its result.
func (x *index) end(sequence uint64, key wire.Key) {
	x.update(func() { x.endEntry(x.entryOf(sequence, key)) })
}

// endThrough ends the entries that match, up to the sequence last.
func (x *index) endThrough(last uint64, matches func(entry) bool) {
	x.mu.Lock()
	defer x.mu.Unlock()
	for i, e := range x.entries[:x.search(last+1)] {
		if matches(e) {
			x.endEntry(&x.entries[i])
		}
	}
}

func (x *index) endEntry(e *entry) {
	if !e.ended {
		e.ended = true
		x.ended++
		x.countDemand(e.demand, -1)
	}
}

// of returns the entries with a key, up to the sequence last.
func (x *index) of(key wire.Key, last uint64) (found []entry) {
	x.mu.Lock()
	defer x.mu.Unlock()
	sequences := x.sequences[hashOf(key)]
	for i := 0; i < len(sequences) && sequences[i] <= last; i++ {
		if e, _ := x.find(sequences[i], key); e != nil && !e.ended && (i == 0 || sequences[i] != sequences[i-1]) {
			found = append(found, *e)
		}
	}
	return found
}

// countWaiting counts each batch's keys that have a job which is not cancelled. The stream's state tells of those that another
// orchestrator has just ended.
func (x *index) countWaiting(records map[batch]record, stream jetstream.StreamState) map[batch]int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	counts := map[batch]int64{}
	for _, e := range x.entries[x.search(stream.FirstSeq):] {
		_, hasLeft := slices.BinarySearch(stream.Deleted, e.sequence)
		if b := batchOf(e.key); !hasLeft && !e.ended && !e.repeated && e.sequence > records[b].CancelledThrough {
			counts[b]++
		}
	}
	return counts
}

// jobBytes is the mean memory of the jobs so far.
func (x *index) jobBytes() int64 {
	x.mu.Lock()
	defer x.mu.Unlock()
	return max(resultBytes+12, x.madeBytes/max(1, x.made))
}

// sweep drops the entries that have ended. It returns how many are left, and their lowest sequence.
func (x *index) sweep() (left int, lowest uint64) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.dropEnded()
	if len(x.entries) == 0 {
		return 0, 0
	}
	return len(x.entries), x.entries[0].sequence
}

// dropEnded moves only the entries before the last ended one, since jobs end near the head of a long queue.
func (x *index) dropEnded() {
	var kept []entry
	end := 0
	for found := 0; found < x.ended; end++ {
		if e := x.entries[end]; e.ended {
			found++
			hash := hashOf(e.key)
			i, _ := slices.BinarySearch(x.sequences[hash], e.sequence)
			x.sequences[hash] = slices.Delete(x.sequences[hash], i, i+1)
		} else {
			kept = append(kept, e)
		}
	}
	clear(x.entries[:x.ended])
	x.entries = x.entries[x.ended:]
	copy(x.entries, kept)
	x.dropped, x.ended = x.dropped+x.ended, 0
	if x.dropped > len(x.entries)/4 {
		x.entries, x.dropped = append([]entry(nil), x.entries...), 0
		for hash, sequences := range x.sequences {
			x.sequences[hash] = append([]uint64(nil), sequences...)
		}
		maps.DeleteFunc(x.sequences, func(_ uint16, sequences []uint64) bool { return sequences == nil })
	}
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
			x.entryOf(job.Sequence, job.Key).recorded = true
		}
	})
}
