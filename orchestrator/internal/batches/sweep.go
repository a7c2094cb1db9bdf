package batches

import (
	"context"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/wire/wait"
	"github.com/sluice/sluice/orchestrator/internal/batches/store"
)

// sweeper removes the records that have expired, and the segments that no record has, as a crash leaves them.
type sweeper struct {
	*Service
	// orphans are the segments that had no record at the last sweep.
	orphans map[string]orphan
}

type orphan struct {
	pieces uint64
	since  time.Time
}

// orphanTicks is how long a segment must have had no record and no new piece. The slowest upload adds one sooner.
const orphanTicks = 4 * sweepTicks

func (s *Service) keepSweeping(ctx context.Context) {
	sweeper := &sweeper{Service: s}
	// The first sweep is early, for a server that never runs for long.
	for pause := takeOverTicks * s.config.Tick; wait.Sleep(ctx, pause) == nil; pause = sweepTicks * s.config.Tick {
		_ = sweeper.sweep(ctx) // the watcher logs what is wrong with the storage
	}
}

func (s *sweeper) sweep(ctx context.Context) error {
	unused, err := s.store.Segments(ctx)
	if err != nil {
		return err
	}
	keep := func(content store.Content) {
		for _, segment := range content {
			delete(unused, segment.Name)
		}
	}
	var expired []string // keys
	var ofExpired store.Content
	// Batches come first, since a batch's output gets its file before the batch ends.
	_, batchesErr := each(ctx, s.Service, anyOwner(batchKind), 0, func(record store.Record, b *Batch) {
		keep(b.needs())
		if b.hasExpired() {
			expired = append(expired, record.Key)
		}
	})
	_, filesErr := each(ctx, s.Service, anyOwner(fileKind), 0, func(record store.Record, f *File) {
		if f.hasExpired() {
			expired, ofExpired = append(expired, record.Key), append(ofExpired, f.Content...)
		} else {
			keep(f.Content)
		}
	})
	if err := errors.Join(batchesErr, filesErr); err != nil {
		return err
	}
	for _, key := range expired {
		if err := s.store.Delete(ctx, key); err != nil {
			return err
		}
	}
	for _, segment := range ofExpired {
		if unused[segment.Name] > 0 {
			s.store.Drop(ctx, store.Content{segment})
		}
	}
	s.dropOrphans(ctx, unused)
	return nil
}

func (s *sweeper) dropOrphans(ctx context.Context, unused map[string]uint64) {
	earlier := s.orphans
	s.orphans = map[string]orphan{}
	for name, pieces := range unused {
		found := earlier[name]
		if found.pieces != pieces {
			found = orphan{pieces, time.Now()}
		}
		s.orphans[name] = found
		if time.Since(found.since) >= orphanTicks*s.config.Tick {
			s.store.Drop(ctx, store.Content{{Name: name}})
		}
	}
}
