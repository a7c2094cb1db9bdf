package history

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klauspost/compress/s2"

	"github.com/sluice/sluice/internal/wire"
)

const (
	formatVersion = 1
	// maxPageBytes leaves room for headers in NATS's default payload.
	maxPageBytes     = 1<<20 - 8<<10
	maxPageTextBytes = 8 << 20
)

// page is some entries, encoded: a line with its head as JSON, and then a JSON array of the entries in an S2 block.
type page struct {
	name string // the end of its subject
	head
	data     []byte // nil while it is only in the stream
	sequence uint64 // in the stream
}

// head tells a search whether it needs the page.
type head struct {
	Version   int       `json:"version"`
	First     time.Time `json:"first"` // arrival
	Last      time.Time `json:"last"`  // end
	SlowestMS float64   `json:"slowest_ms"`
	Failed    int       `json:"failed"`
}

// newPage leaves out the last entries if they do not fit in a message.
func newPage(name string, entries []*entry) (*page, error) {
	p := &page{name: name, head: head{Version: formatVersion}}
	for i, e := range entries {
		if arrived := e.Arrived(); i == 0 || arrived.Before(p.First) {
			p.First = arrived
		}
		if e.Ended.After(p.Last) {
			p.Last = e.Ended
		}
		p.SlowestMS = max(p.SlowestMS, e.Stats.E2E.TotalMS)
		if e.ErrorCode != "" {
			p.Failed++
		}
	}
	line, headErr := json.Marshal(p.head)
	text, err := wire.Marshal(entries)
	if err := errors.Join(headErr, err); err != nil {
		return nil, err
	}
	p.data = slices.Concat(line, []byte("\n"), s2.Encode(nil, text))
	if len(p.data) > maxPageBytes || len(text) > maxPageTextBytes {
		return newPage(name, entries[:len(entries)/2])
	}
	return p, nil
}

func splitPage(data []byte) (h head, block []byte, err error) {
	line, block, _ := bytes.Cut(data, []byte("\n"))
	if err := json.Unmarshal(line, &h); err != nil {
		return head{}, nil, err
	}
	if h.Version != formatVersion {
		return head{}, nil, fmt.Errorf("it has format %d, and this version reads %d", h.Version, formatVersion)
	}
	return h, block, nil
}

// readPage returns the entries of a page, or none if mayMatch rejects their JSON.
func readPage(data []byte, mayMatch func(text []byte) bool) (entries []*entry, err error) {
	_, block, err := splitPage(data)
	if err != nil {
		return nil, err
	}
	if sizeBytes, err := s2.DecodedLen(block); err != nil || sizeBytes > maxPageTextBytes {
		return nil, s2.ErrCorrupt
	}
	text, err := s2.Decode(nil, block)
	if err != nil || !mayMatch(text) {
		return nil, err
	}
	if err := json.Unmarshal(text, &entries); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(entries, func(e *entry) bool { return e == nil }), nil
}
