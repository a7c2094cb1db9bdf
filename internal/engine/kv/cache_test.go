package kv

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/test/property"
)

// emptyPages is a device whose pages hold nothing.
type emptyPages struct{ device.Device }

type emptyPage struct{ device.Page }

func (emptyPages) NewPage(int) (device.Page, error) { return emptyPage{}, nil }
func (emptyPage) Free()                             {}

func newTestCache() *Cache { return NewCache(&Pool{Device: emptyPages{}, Limit: 1 << 30}) }

// addPath returns the held pages of a sequence, each of which repeats one token.
func addPath(c *Cache, pages ...int32) (path []*Entry) {
	key := Root()
	for _, token := range pages {
		page, _ := c.pool.Grow(nil, 1)
		path = append(path, c.Add(key, slices.Repeat([]int32{token}, PagePositions), page[0]))
		key = path[len(path)-1].Key
	}
	return path
}

func TestEvictionTakesIdlePagesFromTheEnds(t *testing.T) {
	property.Check(t, func(t *rapid.T) {
		c := newTestCache()
		var all, held []*Entry
		for range rapid.IntRange(1, 30).Draw(t, "sequences") {
			path := addPath(c, rapid.SliceOfN(rapid.Int32Range(0, 2), 1, 5).Draw(t, "pages")...)
			all = append(all, path...)
			if rapid.Bool().Draw(t, "ends") {
				c.Touch(path)
				c.Release(path...)
			} else {
				held = append(held, path...)
			}
			pages, used := rapid.IntRange(0, 3).Draw(t, "evicted"), c.pool.Used()
			want := min(pages, c.Idle())
			c.Evict(pages)
			if freed := used - c.pool.Used(); freed != want {
				t.Fatalf("%d pages were freed, want %d", freed, want)
			}
			for _, e := range all {
				isOrphan := e.Page != nil && e.parent != Root() && c.entries[e.parent] == nil
				if isOrphan || e.Page == nil && slices.Contains(held, e) {
					t.Fatal("a page went that is held, or that a later one needs")
				}
			}
		}
		c.Release(held...)
		c.Clear()
		if left := c.pool.Used() + c.Idle() + len(c.entries) + len(c.children) + len(c.leaves); left != 0 {
			t.Fatalf("Clear leaves %+v", c)
		}
	})
}

// BenchmarkEvict frees a full cache of long sequences, and one of short ones.
func BenchmarkEvict(b *testing.B) {
	const pages = 16384
	for name, length := range map[string]int{"long": 512, "short": 1} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				b.StopTimer()
				c := newTestCache()
				for sequence := range int32(pages / length) {
					path := addPath(c, slices.Repeat([]int32{sequence}, length)...)
					c.Touch(path)
					c.Release(path...)
				}
				b.StartTimer()
				c.Evict(pages)
			}
		})
	}
}
