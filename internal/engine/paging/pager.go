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

// floorGraceJobs is how many smaller jobs, such as for a chat's title, may end before IdleLimits.Floor lapses.
const floorGraceJobs = 16

// IdleLimits bound the pages that only the prefix cache holds. Those live in the room that the experts leave. Once a job
// outgrows that room, Floor pages may stay at the experts' cost: the job has evicted experts already, and its next
// turn would cost most to compute again.
type IdleLimits struct {
	Most  int // zero if no pages are shared
	Room  int // for sequences' pages and idle ones together
	Floor int
}

type Pager struct {
	*sync.Mutex // guards the pager, its tables, and the bytes of pages that no pass uses

	Pool     kv.Pool
	Prefixes *kv.Cache
	Idle     IdleLimits

	model     *model.Model
	hardware  *hardware.Hardware
	log       *slog.Logger
	disk      *disk // nil unless the prefix cache has a store
	floorJobs int   // that may still end before the floor lapses
}

// New returns a pager that mu guards. The caller sets its limits.
func New(mu *sync.Mutex, m *model.Model, sizes kv.Sizes, h *hardware.Hardware, log *slog.Logger) *Pager {
	p := &Pager{Mutex: mu, Pool: kv.Pool{Sizes: sizes, Device: h.Device}, model: m, hardware: h, log: log}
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

// Available returns the number of pages that can be had at no sequence's cost.
func (p *Pager) Available() int { return p.Pool.Free() + p.Prefixes.Idle() }

// MakeRoom takes the memory for so many more pages from the prefix cache and the expert cache, and gives the latter what
// is left. It may give up the lock, but no page stops being available meanwhile.
func (p *Pager) MakeRoom(pages int) {
	p.TrimIdle(pages)
	p.Prefixes.Evict(pages - p.Pool.Free())
	p.hardware.LeaveToKV(p.Bytes(p.Pool.Used()+pages), p.Mutex)
}

// TrimIdle bounds the idle pages, given that so many more pages are about to be used.
func (p *Pager) TrimIdle(morePages int) {
	pages := max(0, p.Idle.Room-(p.Pool.Used()-p.Prefixes.Idle()+morePages))
	if p.floorJobs > 0 {
		pages = max(pages, p.Idle.Floor)
	}
	p.Prefixes.Trim(min(p.Idle.Most, pages))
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
