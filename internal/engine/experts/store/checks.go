package store

import (
	"fmt"
	"sync/atomic"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
)

// checks is what a source's readers share to check each piece once.
type checks struct {
	tables []*checksum.File // by shard
	passed [][]atomic.Bool  // by key and piece
}

// open acquires what close releases.
func (c *checks) open(s *Source) error {
	remedy := checksum.Reconvert
	if s.Packed() {
		remedy = checksum.Repack
	}
	for _, shard := range s.shards {
		table, err := checksum.Open(shard.Path, remedy)
		if err != nil {
			return fmt.Errorf("%s: %w", shard.Path, err)
		}
		c.tables = append(c.tables, table)
		if !isSameVersion(table.Info, shard.Info) {
			return fmt.Errorf("%s: %w", shard.Path, ErrChanged)
		}
	}
	c.passed = make([][]atomic.Bool, s.layout.Keys())
	for key := range c.passed {
		c.passed[key] = make([]atomic.Bool, s.Pieces(key/s.layout.Experts))
	}
	return nil
}

func (c *checks) close() {
	for _, table := range c.tables {
		table.Close() // it was only read
	}
}
