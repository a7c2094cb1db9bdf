package jobsfile

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/client"
)

// Repeats are found by sorting, since a map would grow with the file. The first sort brings equal ids together, and
// the second puts what that found back in the order of the file.
//
//	an id:     {hash, hash, entry's index, entry's line, or 0 for a job that is named by its content}
//	a repeat:  {entry's index, line of the first with its id, number of the copy}

func contentHash(job *client.Job) string { return job.Hash()[:24] }

func (f *File) addIDs(ids *sorter, entry *Entry) (err error) {
	add := func(id string, line int) error {
		hash := xxh3.HashString128(id)
		return ids.add(tuple{hash.Hi, hash.Lo, uint64(entry.Index), uint64(line)})
	}
	switch {
	case entry.BatchLine != nil:
		for _, job := range entry.BatchLine.Jobs {
			err = errors.Join(err, add(job.ID, entry.Line))
		}
	case entry.Job.ID != "":
		err = add(entry.Job.ID, entry.Line)
	case f.options.AssignIDs:
		err = add("\n"+contentHash(&entry.Job), 0) // no id has a line break
	}
	return err
}

// findRepeats fills f.repeats, and counts the entries whose id is taken as invalid.
func (f *File) findRepeats(ctx context.Context, ids *sorter) error {
	if err := ids.finish(); err != nil {
		return err
	}
	var first tuple
	var copies uint64
	sorted := ids.sorted()
	for sorted.more() {
		id := sorted.next()
		if copies == 0 || id[0] != first[0] || id[1] != first[1] {
			first, copies = id, 0
		}
		copies++
		err := ctx.Err()
		if err == nil && copies > 1 {
			err = f.repeats.add(tuple{id[2], first[3], copies})
		}
		if err != nil {
			return err
		}
	}
	if err := errors.Join(sorted.err, f.repeats.finish()); err != nil {
		return err
	}
	repeats := f.repeats.sorted()
	for counted := int64(-1); repeats.more(); {
		if repeat := repeats.next(); repeat[1] != 0 && int64(repeat[0]) != counted { // a batch line may have several ids
			f.Invalid++
			counted = int64(repeat[0])
		}
	}
	return repeats.err
}

// settleID fails an entry whose id is taken, or gives it the id of its content.
func (f *File) settleID(entry *Entry, repeats *merge) {
	firstLine, copyNumber := uint64(0), uint64(1)
	for repeats.more() && repeats.peek()[0] == uint64(entry.Index) {
		repeat := repeats.next()
		firstLine, copyNumber = repeat[1], repeat[2]
	}
	switch {
	case firstLine != 0 && entry.isRow:
		entry.fail(client.ErrInvalidJob.Withf("the id %q is already used in row %d", entry.Job.ID, firstLine))
	case firstLine != 0:
		entry.fail(client.ErrInvalidJob.Withf("the id %q is already used on line %d", entry.Job.ID, firstLine))
	case entry.Err == nil && entry.Job.ID == "" && f.options.AssignIDs:
		entry.Job.ID = fmt.Sprintf("j-%s-%d", contentHash(&entry.Job), copyNumber)
	}
}
