package engine

import (
	"testing"

	"github.com/sluice/sluice/internal/test/testmodel"
)

// withRoom returns settings whose memory holds all experts, and so many pages beside them.
func withRoom(t *testing.T, path string, config Config, pages int) Config {
	config.PrefillChunk, config.MaxBatch = 64, 4
	for { // the requests' allowance shrinks with the memory, which leaves room again
		e := open(t, path, config)
		b := e.Info().Budget
		if b.PrefixRoomBytes/e.pager.Bytes(1) == int64(pages) {
			return config
		}
		config.MemoryBytes = b.TotalBytes - b.PrefixRoomBytes + e.pager.Bytes(pages)
	}
}

func TestOnlyAJobThatOutgrowsTheRoomLetsIdlePagesPushOutExperts(t *testing.T) {
	const room, floorGraceJobs = 2, 16
	path := testmodel.GGUF(t, "moe", "q8_0")
	for name, start := range map[string]func() (leader, tight *Engine){
		"whole": func() (*Engine, *Engine) {
			e := open(t, path, withRoom(t, path, Config{}, room))
			return e, e
		},
		"a roomy leader": func() (*Engine, *Engine) {
			r := openRing(t, path, withLayers(t, Config{}, "1/2"), withRoom(t, path, withLayers(t, Config{}, "2/2"), room))
			return r.engines[0], r.engines[1]
		},
	} {
		t.Run(name, func(t *testing.T) {
			e, tight := start()
			e.mu.Lock()
			e.pager.Idle.Most, e.pager.Idle.Floor = 8, 8 // a tenth of a tiny model's memory is less than a page
			e.mu.Unlock()
			short := func(first, jobs int) {
				for job := range jobs {
					wantCached(t, e, []int32{int32(256 + first + job), 1}, 0)
				}
			}
			wantIdle := func(when string, pages int) {
				t.Helper()
				if got := e.Snapshot().KVIdleBytes; got != e.pager.Bytes(pages) {
					t.Errorf("%s, %d bytes are idle, want %d pages of %d", when, got, pages, e.pager.Bytes(1))
				}
			}

			short(0, 6)
			wantIdle("after short jobs", room)
			if x := tight.Snapshot().ExpertCache; x.CapacityBytes < x.ModelBytes {
				t.Errorf("short jobs left the cache %d bytes of %d", x.CapacityBytes, x.ModelBytes)
			}
			wantCached(t, e, randomTokens(1, 250), 0)
			short(6, 2)
			wantCached(t, e, randomTokens(1, 250), 249)
			short(8, floorGraceJobs)
			wantIdle("long after the long job", room)
		})
	}
}
