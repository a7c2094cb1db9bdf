// Package history keeps the records of jobs that have ended: the latest, and the slowest of each kind in each period.
//
// Records are grouped in pages. Add only changes the open pages in memory. Once a second, those that changed are encoded, and
// replace their earlier versions in a JetStream stream that all orchestrators share. A page that cannot be stored stays in memory.
//
// A file in the data folder was rejected: an orchestrator on an outside NATS server may have no lasting disk, and the others
// could not read its file once it had stopped.
package history

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/jserror"
	"github.com/sluice/sluice/metrics"
)

const (
	pageJobs     = 64
	periodLength = 10 * time.Minute
	maxAge       = 7 * 24 * time.Hour
	// latestPages are written in turn, so the newest replaces the oldest.
	latestPages = 16
	// maxFreshJobs bounds the work of one save. Of a flood, only the last of each second count among the latest.
	maxFreshJobs    = 4 * pageJobs
	maxUnsavedBytes = 2 << 20

	saveInterval  = time.Second
	retryInterval = 5 * time.Second
	saveTimeout   = 5 * time.Second
	closeTimeout  = 2 * time.Second
)

// Keeps tells a user what the history has.
const Keeps = "the history keeps about the last 1,000 jobs, and for 7 days 64 of the slowest and the failed of every 10 minutes"

// Config describes a history.
type Config struct {
	Prefix wire.Prefix
	// Replicas says how many copies a new stream gets.
	Replicas func(context.Context) int
	// FreeBytes, if set, tells the room on JetStream's disk.
	FreeBytes func() (bytes int64, known bool)
	Log       *slog.Logger
}

// History is one orchestrator's part of the history, and its view of the rest. It is safe for concurrent use.
type History struct {
	log       *slog.Logger
	writer    string // sets this run's pages apart from all others
	stream    *stream
	searching chan struct{} // one search at a time bounds their memory

	mu      sync.Mutex // is held only briefly, since Add waits for it
	fresh   []*entry   // added since the last seal
	periods []*period  // the last is open, and the others wait for a seal

	sealing     sync.Mutex
	latest      []*entry // the page of the latest jobs that is not full yet
	latestCount int      // of full pages
	unsaved     map[string]*page
	fault       error // of the last save
}

// New returns a history that stores nothing until it is Run.
func New(conn *nats.Conn, config Config) *History {
	return &History{
		log: config.Log, writer: wire.NewID(), stream: newStream(conn, config), searching: make(chan struct{}, 1),
		unsaved: map[string]*page{},
	}
}

// Add takes a job that has just ended. It never waits for a disk or the network. Nobody may change r's maps and slices afterwards.
func (h *History) Add(r metrics.Request, ended time.Time) {
	e, start := newEntry(r, ended), ended.Truncate(periodLength)
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.fresh) == maxFreshJobs {
		h.fresh = h.fresh[1:]
	}
	h.fresh = append(h.fresh, e)
	if last := len(h.periods) - 1; last < 0 {
		h.periods = append(h.periods, &period{start: start})
	} else if open := h.periods[last]; !open.start.Equal(start) {
		h.periods = append(h.periods, &period{start: start, number: open.number + 1})
	}
	h.periods[len(h.periods)-1].add(e)
}

// Run saves the pages that change, until ctx ends.
func (h *History) Run(ctx context.Context) {
	ticker := time.NewTicker(saveInterval)
	defer ticker.Stop()
	var retryAt time.Time
	for {
		select {
		case now := <-ticker.C:
			h.seal()
			if now.After(retryAt) && h.save(ctx) != nil {
				retryAt = now.Add(retryInterval)
			}
		case <-ctx.Done():
			return
		}
	}
}

// Close saves the last jobs. Run must have returned.
func (h *History) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	h.seal()
	_ = h.save(ctx) // it has logged the cause
}

// seal encodes the pages that have changed.
func (h *History) seal() {
	h.sealing.Lock()
	defer h.sealing.Unlock()
	fresh, periods := h.takeChanges()
	put := func(kind string, number int, entries []*entry) {
		name := h.writer + "." + kind + "." + strconv.Itoa(number)
		if p, err := newPage(name, entries); err != nil {
			h.log.Warn("cannot encode a page of the history", "error", err)
		} else {
			h.unsaved[name] = p
		}
	}
	for i, e := range fresh {
		h.latest = append(h.latest, e)
		if len(h.latest) == pageJobs || i == len(fresh)-1 {
			put("latest", h.latestCount%latestPages, h.latest)
		}
		if len(h.latest) == pageJobs {
			h.latest, h.latestCount = nil, h.latestCount+1
		}
	}
	for number, entries := range periods {
		put("slowest", number, entries)
	}
	h.dropOldest()
}

// takeChanges returns the jobs that are new, and those of each period that has changed, by its number.
func (h *History) takeChanges() (fresh []*entry, periods map[int][]*entry) {
	h.mu.Lock()
	defer h.mu.Unlock()
	fresh, h.fresh, periods = h.fresh, nil, map[int][]*entry{}
	for _, p := range h.periods {
		if p.hasChanged {
			periods[p.number], p.hasChanged = p.entries(), false
		}
	}
	h.periods = slices.Delete(h.periods, 0, max(0, len(h.periods)-1))
	return fresh, periods
}

func (h *History) dropOldest() {
	sizeBytes := 0
	for _, p := range h.unsavedNewestFirst() {
		sizeBytes += len(p.data)
		if sizeBytes > maxUnsavedBytes || time.Since(p.Last) > maxAge {
			delete(h.unsaved, p.name)
		}
	}
}

func (h *History) unsavedNewestFirst() []*page {
	return slices.SortedFunc(maps.Values(h.unsaved), func(a, b *page) int {
		return cmp.Or(b.Last.Compare(a.Last), cmp.Compare(a.name, b.name))
	})
}

// pending returns the pages that are only in memory, and why the last save failed.
func (h *History) pending() (newestFirst []*page, fault error) {
	h.sealing.Lock()
	defer h.sealing.Unlock()
	return h.unsavedNewestFirst(), h.fault
}

// save stores the oldest pages first, since a full stream drops what was stored first.
func (h *History) save(ctx context.Context) (err error) {
	pages, oldFault := h.pending()
	for _, p := range slices.Backward(pages) {
		err = h.stream.put(ctx, p)
		if errors.Is(ctx.Err(), context.Canceled) { // Close takes over
			return err
		}
		h.sealing.Lock()
		h.fault = err
		if err == nil && h.unsaved[p.name] == p {
			delete(h.unsaved, p.name)
		}
		h.sealing.Unlock()
		if err != nil {
			break
		}
	}
	if err != nil && oldFault == nil && !jserror.IsDisabled(err) {
		h.log.Warn("cannot store the history of jobs; keeping it in memory, and trying again", "error", err)
	}
	return err
}
