package batches

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
	"github.com/sluice/sluice/orchestrator/internal/dialect"
)

// A record's key is KIND.OWNER.TIME.ID, so an owner's keys sort by age.
const fileKind, batchKind = "file", "batch"

const (
	// maxRecords bounds the files, and the batches, of all owners together.
	maxRecords = 10_000
	// A file or a batch lasts for the longest of these times, unless its owner asks for less. They are OpenAI's.
	leastLifetime, mostLifetime = time.Hour, 30 * 24 * time.Hour
	// keyBytes is the memory of a key in a listing.
	keyBytes = 512
)

// validID keeps a caller's text from being read as a pattern.
var validID = regexp.MustCompile(`^[\w-]{1,64}$`)

func sortable(t time.Time) string { return fmt.Sprintf("%016x", t.UnixNano()) }

func keyOf(kind, owner, time, id string) string { return kind + "." + owner + "." + time + "." + id }

// anyOwner matches all records of a kind.
func anyOwner(kind string) string { return keyOf(kind, "*", "*", "*") }

// expiring is the value of a record.
type expiring interface{ hasExpired() bool }

// load reads an owner's record into value.
func (s *Service) load(ctx context.Context, kind, owner, id string, value expiring) (store.Record, error) {
	if !validID.MatchString(id) {
		return store.Record{}, notFound(kind, id)
	}
	record, err := s.store.Get(ctx, keyOf(kind, owner, "*", id))
	if err == nil {
		err = record.Decode(value)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && value.hasExpired() {
		return record, notFound(kind, id)
	}
	return record, err
}

// Lifetime is OpenAI's expires_after. The zero value is the longest.
type Lifetime struct {
	Anchor  string `json:"anchor"`
	Seconds int64  `json:"seconds"`
}

// duration checks a lifetime that was given in that field.
func (l Lifetime) duration(field string) (time.Duration, error) {
	least, most := int64(leastLifetime.Seconds()), int64(mostLifetime.Seconds())
	switch {
	case l == Lifetime{}:
		return mostLifetime, nil
	case l.Anchor != "" && l.Anchor != "created_at":
		return 0, client.ErrInvalidJob.Withf("%s.anchor must be created_at (found %.40q)", field, l.Anchor)
	case l.Seconds < least || l.Seconds > most:
		return 0, client.ErrInvalidJob.Withf("%s.seconds must be from %d to %d (found %d)", field, least, most, l.Seconds)
	}
	return time.Duration(l.Seconds) * time.Second, nil
}

// Page is the part of a list that a caller asks for.
type Page struct {
	// After is the id of the last item of the page before, or empty.
	After       string
	Limit       int
	OldestFirst bool
}

// list answers with a page of an owner's records. afterKey stands for page.After. describe returns nil to leave a record out.
// hold claims memory for the answer.
func (s *Service) list(ctx context.Context, kind, owner string, page Page, afterKey string, hold func(bytes int64) *client.Error,
	describe func(store.Record) (dialect.Object, error)) (dialect.Object, error) {
	keys, err := s.store.Keys(ctx, keyOf(kind, owner, "*", "*"))
	if err != nil {
		return nil, err
	}
	keys = slices.DeleteFunc(keys, func(key string) bool {
		return afterKey != "" && (key == afterKey || key < afterKey == page.OldestFirst)
	})
	if !page.OldestFirst {
		slices.Reverse(keys)
	}
	if refusal := hold(keyBytes * int64(len(keys))); refusal != nil {
		return nil, refusal
	}
	var items []dialect.Encoded
	list := dialect.Object{"object": "list", "first_id": nil, "last_id": nil, "has_more": false}
	for _, key := range keys {
		item, err := s.describeKey(ctx, key, describe)
		if err != nil {
			return nil, err
		}
		if item == nil {
			continue
		}
		encoded, err := wire.Marshal(item)
		if err != nil {
			return nil, err
		}
		// A page that the memory cuts short is still right, since it says that there is more.
		if refusal := hold(int64(cap(encoded))); len(items) == page.Limit || refusal != nil && len(items) > 0 {
			list["has_more"] = true
			break
		}
		if len(items) == 0 {
			list["first_id"] = item["id"]
		}
		items, list["last_id"] = append(items, encoded), item["id"]
	}
	list["data"] = dialect.ArrayOf(slices.Values(items), func(item dialect.Encoded) any { return item })
	return list, nil
}

func (s *Service) describeKey(ctx context.Context, key string, describe func(store.Record) (dialect.Object, error)) (dialect.Object, error) {
	record, err := s.store.Get(ctx, key)
	if errors.Is(err, store.ErrNotFound) { // it was deleted since the listing
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	return describe(record)
}

// each calls visit with every record that matches and was written after a revision, and returns the last revision that it saw.
// A record that is written meanwhile may come twice, and is never missed.
func each[T any](ctx context.Context, s *Service, pattern string, after uint64, visit func(store.Record, *T)) (uint64, error) {
	for {
		record, err := s.store.Next(ctx, pattern, after)
		if errors.Is(err, store.ErrNotFound) {
			return after, nil
		}
		var value T
		if err == nil {
			err = record.Decode(&value)
		}
		if err != nil {
			return after, err
		}
		visit(record, &value)
		after = record.Revision
	}
}
