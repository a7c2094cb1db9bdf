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

// Owner decides which pages a sequence may share, and where it ranks. The zero value is a lone job that was not queued.
type Owner struct {
	// Tenant limits sharing: sequences of different tenants never share pages.
	Tenant string
	// Request groups sequences, such as the choices of a chat. Every request's first goes before any request's second.
	Request string
	// Queued (from the job queue) and Priority make up a sequence's class. See CompareClass.
	Queued   bool
	Priority int
	// IsLease says that the KV outlives its job and may be edited, so it is never preempted.
	IsLease bool
	// MaxTokens is the most that the answer may have, or zero if that is not known.
	MaxTokens int
	// AskedTokens is the job's own limit for its answer, or zero if it may run to the end of the context.
	AskedTokens int
}

// Call is the work that a sequence waits for.
type Call interface {
	IsDecoding() bool
	// IsFirst reports whether this is the sequence's first prompt: nothing was computed or imported before it.
	IsFirst() bool
	// StopAt takes at least the rows from a position on out of the passes that are under way.
	StopAt(position int)
}

// Ticket is a sequence's place in the Queue.
type Ticket struct {
	Owner Owner
	Table *paging.Table
	ID    uint64 // from 1, in the order of arrival; set by the Queue
	Turn  int    // how many older sequences its request has; set by the Queue
	// SparePages is how many pages the sequence leaves available when it grows, unless it is starved or the queue is stuck.
	SparePages int
	// WantedPages is the most that all sequences wanted together, at a time when the pool had run out. It is zero if it never did.
	WantedPages int
	// LeaseEnd is the length that a lease's running job may reach, or zero. A lease outlives the job that Owner describes.
	LeaseEnd int

	call       Call      // nil between calls
	idleSince  time.Time // when the last call ended
	request    *request
	starvation int // see starvationLimit
}

func (s *Ticket) Call() Call            { return s.call }
func (s *Ticket) IdleSince() time.Time  { return s.idleSince }
func (s *Ticket) BeginCall(c Call)      { s.call = c }
func (s *Ticket) EndCall(now time.Time) { s.call, s.idleSince = nil, now }

// request is the live sequences with one Owner.Request, oldest first.
type request struct {
	tickets   []*Ticket
	heldPages int // as of the last countHeldPages
}

type Queue struct {
	Tickets     []*Ticket // oldest first
	Preemptions int64     // since the start

	isStuck  bool // no call could go on, so the rules for taking pages are looser until one has taken some
	pager    *paging.Pager
	log      *slog.Logger
	requests map[string]*request // those with a name
	lastID   uint64
	counted  map[*kv.Entry]struct{} // scratch
}

func NewQueue(pager *paging.Pager, log *slog.Logger) *Queue {
	return &Queue{pager: pager, log: log, requests: map[string]*request{}, counted: map[*kv.Entry]struct{}{}}
}

func (q *Queue) IsStuck() bool         { return q.isStuck }
func (q *Queue) SetStuck(isStuck bool) { q.isStuck = isStuck }

func (q *Queue) Add(s *Ticket) {
	s.request = cmp.Or(q.requests[s.Owner.Request], &request{})
	if s.Owner.Request != "" {
		q.requests[s.Owner.Request] = s.request
	}
	q.lastID++
	s.ID, s.Turn = q.lastID, len(s.request.tickets)
	q.Tickets, s.request.tickets = append(q.Tickets, s), append(s.request.tickets, s)
}

// Remove takes out a sequence that has ended, before its pages are freed. Younger sequences of its request move up a turn.
func (q *Queue) Remove(s *Ticket) {
	i, r := slices.Index(q.Tickets, s), s.request
	q.Tickets, r.tickets = slices.Delete(q.Tickets, i, i+1), slices.Delete(r.tickets, s.Turn, s.Turn+1)
	for _, younger := range r.tickets[s.Turn:] {
		younger.Turn--
	}
	if len(r.tickets) == 0 {
		delete(q.requests, s.Owner.Request)
	}
	if oldest := q.OldestCaller(); oldest != nil && oldest.ID < s.ID && len(s.Table.Pages()) > 0 && oldest.isStalled() {
		oldest.starvation++
	}
}

func (q *Queue) OldestCaller() *Ticket {
	for _, s := range q.Tickets {
		if s.call != nil {
			return s
		}
	}
	return nil
}

// CompareClass puts direct sequences before queued ones, and then the lower priority first.
func CompareClass(a, b *Ticket) int {
	return cmp.Or(oneIf(a.Owner.Queued)-oneIf(b.Owner.Queued), cmp.Compare(a.Owner.Priority, b.Owner.Priority))
}

func compareRank(a, b *Ticket) int { return cmp.Or(CompareClass(a, b), cmp.Compare(a.Turn, b.Turn)) }

// Compare is the order in which sequences are served: by class, then by Turn, and then the older first.
func Compare(a, b *Ticket) int { return cmp.Or(compareRank(a, b), cmp.Compare(a.ID, b.ID)) }

// Overtakes reports whether s, a short prompt of so many tokens, goes before other, a call of another request and the same class.
func (s *Ticket) Overtakes(other *Ticket, tokens int) bool {
	isMuchLonger := len(other.Table.Tokens())-other.Table.Computed() > 4*tokens
	return other.request != s.request && CompareClass(s, other) == 0 && (other.Turn > 0 || isMuchLonger)
}

func oneIf(holds bool) int {
	if holds {
		return 1
	}
	return 0
}
