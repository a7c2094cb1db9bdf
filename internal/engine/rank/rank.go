// Package rank decides which sequence goes first: in a batch, and for KV pages when memory is short.
// The caller holds the pager's lock.
package rank

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/paging"
)

// Owner says whom a sequence is for: what it may share, and where it ranks. The zero value is a direct job of its own.
type Owner struct {
	// Tenant keeps the sequence's pages from those of other tenants.
	Tenant string
	// Request is the same for sequences that take their turns as one, such as the choices of a chat.
	Request string
	// Queued sequences go after all others, and then a lower Priority goes first.
	Queued   bool
	Priority int
	// IsLease says that the KV outlives its job and may be edited, so it is never preempted.
	IsLease bool
}

// Call is the work that a sequence waits for.
type Call interface {
	IsDecoding() bool
	// IsFirst reports whether nothing was computed or imported before.
	IsFirst() bool
	// StopAt takes at least the rows from a position on out of the passes that are under way.
	StopAt(position int)
}

type Entry struct {
	Owner
	*paging.Table
	ID        uint64    // from 1, in the order of arrival
	Turn      int       // its place in its request
	Call      Call      // nil between calls
	IdleSince time.Time // when the last call ended

	request    *request
	starvation int // see starvationLimit
}

// request is the live sequences that take their turns as one, oldest first.
type request struct {
	entries   []*Entry
	heldPages int // as of the last countHeldPages
}

type Queue struct {
	Entries []*Entry // oldest first
	// IsStuck says that no call could go on, which loosens the rules for taking pages until one has.
	IsStuck bool

	pager    *paging.Pager
	log      *slog.Logger
	requests map[string]*request // those with a name
	lastID   uint64
	counted  map[*kv.Entry]struct{} // scratch
}

func NewQueue(pager *paging.Pager, log *slog.Logger) *Queue {
	return &Queue{pager: pager, log: log, requests: map[string]*request{}, counted: map[*kv.Entry]struct{}{}}
}

func (q *Queue) Add(s *Entry) {
	s.request = cmp.Or(q.requests[s.Request], &request{})
	if s.Request != "" {
		q.requests[s.Request] = s.request
	}
	q.lastID++
	s.ID, s.Turn = q.lastID, len(s.request.entries)
	q.Entries, s.request.entries = append(q.Entries, s), append(s.request.entries, s)
}

// Remove takes out a sequence that has ended and still has its pages. The younger ones of its request move up.
func (q *Queue) Remove(s *Entry) {
	i, r := slices.Index(q.Entries, s), s.request
	q.Entries, r.entries = slices.Delete(q.Entries, i, i+1), slices.Delete(r.entries, s.Turn, s.Turn+1)
	for _, younger := range r.entries[s.Turn:] {
		younger.Turn--
	}
	if len(r.entries) == 0 {
		delete(q.requests, s.Request)
	}
	if oldest := q.OldestCaller(); oldest != nil && oldest.ID < s.ID && len(s.Pages) > 0 && oldest.isStalled() {
		oldest.starvation++
	}
}

func (q *Queue) OldestCaller() *Entry {
	for _, s := range q.Entries {
		if s.Call != nil {
			return s
		}
	}
	return nil
}

// CompareClass puts direct sequences before queued ones, and then the lower priority first.
func CompareClass(a, b *Entry) int {
	return cmp.Or(falseFirst(a.Queued, b.Queued), cmp.Compare(a.Priority, b.Priority))
}

func compareRank(a, b *Entry) int { return cmp.Or(CompareClass(a, b), cmp.Compare(a.Turn, b.Turn)) }

// Compare is the order of service: by rank, and then by age.
func Compare(a, b *Entry) int { return cmp.Or(compareRank(a, b), cmp.Compare(a.ID, b.ID)) }

// Overtakes reports whether a short prompt of so many tokens goes before another request's work of the same class.
func (s *Entry) Overtakes(other *Entry, tokens int) bool {
	isMuchLonger := len(other.Tokens)-other.Computed > 4*tokens
	return other.request != s.request && CompareClass(s, other) == 0 && (other.Turn > 0 || isMuchLonger)
}

func falseFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case b:
		return -1
	}
	return 1
}
