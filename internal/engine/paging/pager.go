// Package paging is paged KV with a prefix cache. A [Table] holds one sequence's pages. The [Pager] takes them from the
// pool, and decides which ones stay for later prompts, in memory and on disk.
//
// The caller holds the pager's lock, unless a method says otherwise. Only the engine's loop takes pages.
package paging

import (
	"errors"
	"log/slog"
	"sync"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/hardware"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
)

// ErrNoRoom says that there is no memory for a private sequence's pages, or that private sequences hold what a call needs.
var ErrNoRoom = errors.New("streams hold all the memory that they may: close some, or raise --memory")

// floorGraceJobs is how many small jobs, such as one for a chat's title, may follow a large one before the Floor ends.
const floorGraceJobs = 16

// IdleLimits bound the idle pages, which only the prefix cache holds. Normally they use only memory that the experts do not need.
// After a job that was larger than Room, up to Floor pages may stay even though they shrink the expert cache: that job has
// evicted those experts already, and its next turn would be costly to compute again.
type IdleLimits struct {
	Most  int // the most idle pages; zero if no pages are shared
	Room  int // the pages, in use or idle, that fit without shrinking the expert cache
	Floor int
}

type Pager struct {
	*sync.Mutex // guards the pager, its tables, and the bytes of pages that no pass uses

	Pool     kv.Pool
	Prefixes *kv.Cache
	Idle     IdleLimits
	// KeepsIdle puts off TrimIdle, while sequences wait that will use the pages.
	KeepsIdle bool
	// IsShort says that a sequence has lacked pages since the last decode step. Then none may hold a spare state.
	IsShort bool

	model     *model.Model
	leaveToKV func(kvBytes int64, held *sync.Mutex) // the hardware's
	log       *slog.Logger
	disk      *disk // nil unless the prefix cache has a store
	floorJobs int   // small jobs that may still end before Idle.Floor stops applying
}

// New returns a pager that mu guards. The caller sets its limits.
func New(mu *sync.Mutex, m *model.Model, sizes kv.Sizes, h *hardware.Hardware, log *slog.Logger) *Pager {
	p := &Pager{Mutex: mu, Pool: kv.Pool{Sizes: sizes, Device: h.Device}, model: m, leaveToKV: h.LeaveToKV, log: log}
	p.Prefixes = kv.NewCache(&p.Pool)
	return p
}

// Close saves what waits for the disk, and frees the idle pages. It takes the lock itself.
func (p *Pager) Close() {
	if p.disk != nil {
		p.disk.close()
	}
	p.Lock()
	defer p.Unlock()
	p.Prefixes.Clear()
}

// HasState reports whether sequences have a state beside their pages: that of recurrent layers or sliding windows.
func (p *Pager) HasState() bool { return p.Pool.StatePages > 0 }

func (p *Pager) Bytes(pages int) int64 { return int64(pages) * p.Pool.UnitBytes() }

// Available returns the number of pages that can be had without preempting a sequence.
func (p *Pager) Available() int { return p.Pool.Free() + p.Prefixes.Idle() }

// MakeRoom frees memory for so many more pages from the prefix cache and the expert cache, and lets the expert cache grow into
// what is left. It may release the lock meanwhile, but Available does not fall.
func (p *Pager) MakeRoom(pages int) {
	p.TrimIdle(pages)
	p.Prefixes.Evict(pages - p.Pool.Free())
	p.leaveToKV(p.Bytes(p.Pool.Used()+pages), p.Mutex)
	// A sequence that ended meanwhile may have left a narrow page to the prefix cache, where it counts as a whole one.
	p.Prefixes.Evict(pages - p.Pool.Free())
}

// TrimIdle bounds the idle pages, given that so many more pages are about to be used.
func (p *Pager) TrimIdle(morePages int) {
	if p.KeepsIdle {
		return
	}
	p.Prefixes.Trim(p.idleLimit(morePages, p.floorJobs > 0))
}

func (p *Pager) idleLimit(morePages int, hasFloor bool) int {
	pages := max(0, p.Idle.Room-(p.Pool.Used()-p.Prefixes.Idle()+morePages))
	if hasFloor {
		pages = max(pages, p.Idle.Floor)
	}
	return min(p.Idle.Most, pages)
}

// Grow appends new pages until there are count. They must be available.
func (p *Pager) Grow(pages []device.Page, count int) ([]device.Page, error) {
	p.MakeRoom(count - len(pages))
	return p.Pool.Grow(pages, count)
}

// NewState takes a state, whose pages must be available.
func (p *Pager) NewState() (device.Page, error) {
	p.MakeRoom(p.Pool.StatePages)
	return p.Pool.NewState()
}
