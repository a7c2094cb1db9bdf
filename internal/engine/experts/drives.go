package experts

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/store"
	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	// firstPace is assumed of every drive until it has been timed.
	firstPace = time.Millisecond
	// paceSamples is about how many reads a drive's pace is averaged over.
	paceSamples = 16
	// A drive that has been passed over for probePaces of its own reads gets one, since it may be faster by now. So finding
	// that out costs at most half a percent of the time.
	probePaces = 200
	// benchTime is how long a drive that failed is used only if all others fail too.
	benchTime = time.Minute
)

// drive is one copy of the experts, which is taken to have a disk of its own. The cache's lock guards it.
type drive struct {
	source  *store.Source
	readers *store.Readers
	release func()          // until it is called, 'sluice models rm' spares the file, whichever cache it is in
	idle    []*store.Reader // the last one's buffer is likeliest to be in the processor's cache
	freed   sync.Cond

	queued       int           // reads that are under way, or wait for a reader
	pace         time.Duration // between the ends of two reads while it is busy
	progressAt   time.Time     // when a read last ended, or its queue began
	isProbed     bool          // its pace is out of date
	benchedUntil time.Time
}

func (d *drive) isStale(now time.Time) bool {
	return d.queued == 0 && now.Sub(d.progressAt) > probePaces*d.pace
}

// delay estimates when one more read would end.
func (d *drive) delay(now time.Time) time.Duration {
	switch {
	case d.isStale(now):
		return 0
	case d.queued == 0:
		return d.pace
	}
	return time.Duration(d.queued+1) * max(d.pace, now.Sub(d.progressAt))
}

// take returns a reader. It gives up the cache's lock while all are in use.
func (d *drive) take(now time.Time) *store.Reader {
	if d.queued == 0 {
		d.isProbed, d.progressAt = d.isStale(now), now
	}
	d.queued++
	for len(d.idle) == 0 {
		d.freed.Wait()
	}
	r := d.idle[len(d.idle)-1]
	d.idle = d.idle[:len(d.idle)-1]
	return r
}

func (d *drive) giveBack(r *store.Reader, now time.Time) {
	took := now.Sub(d.progressAt)
	if d.isProbed {
		d.pace = took
	} else {
		d.pace += (took - d.pace) / paceSamples
	}
	d.pace = max(d.pace, time.Microsecond) // Some clocks are too coarse to time one read.
	d.queued--
	d.idle, d.progressAt, d.isProbed = append(d.idle, r), now, false
	d.freed.Signal()
}

// drives hold the same experts.
type drives []*drive

// openDrives also returns, with an error, those that must be closed.
func (c *Cache) openDrives(sources ...*store.Source) (all drives, err error) {
	for _, source := range sources {
		readers, err := source.NewReaders(Readers(), c.opts.WrapReader)
		if err != nil {
			return all, err
		}
		d := &drive{source: source, readers: readers, release: wholefile.Use(source.Path), idle: slices.Clone(readers.All), pace: firstPace}
		d.freed.L = &c.mu
		all = append(all, d)
	}
	return all, nil
}

func (ds drives) close() (err error) {
	for _, d := range ds {
		d.release()
		err = errors.Join(err, d.readers.Close())
	}
	return err
}

func (ds drives) arePacks() bool { return len(ds) > 0 && ds[0].source.Packed() }

// soonest returns the drive on which a read would end first. An idle drive is passed over if a busy one would be sooner, so a
// slow drive gets only the reads that hold nothing up.
func (ds drives) soonest(now time.Time) *drive {
	return slices.MinFunc(ds, func(a, b *drive) int {
		if now.Before(a.benchedUntil) || now.Before(b.benchedUntil) {
			return a.benchedUntil.Compare(b.benchedUntil)
		}
		return cmp.Compare(a.delay(now), b.delay(now))
	})
}

// read reads a piece of an expert into its slot, and fails only if every drive does. It gives up the cache's lock meanwhile.
func (m *ramStorage) read(w *watchdog, key, piece int) (bytes int, failures error) {
	t, c := m.tier, m.tier.cache
	// With room for all, each expert is read once, and may be in the page cache already.
	slot, bypassCache := t.place(key).ram, !t.fits
	for untried := m.drivesOf(t.layer(key)); len(untried) > 0; {
		now := time.Now()
		d := untried.soonest(now)
		m.startWatch(w, d.source.Path)
		reader := d.take(now)
		c.mu.Unlock()
		bytes, err := reader.Read(key, piece, slot, bypassCache)
		c.mu.Lock()
		now = time.Now()
		d.giveBack(reader, now)
		m.endWatch(w)
		if err == nil {
			return bytes, nil
		}
		failures, untried = errors.Join(failures, err), remove(slices.Clone(untried), d)
		if !now.Before(d.benchedUntil) {
			d.benchedUntil = now.Add(benchTime)
			if len(untried) > 0 {
				c.log.Warn("a copy of the pack failed, so the others are read for the next minute", "path", d.source.Path, "error", err)
			}
		}
	}
	return 0, failures
}
