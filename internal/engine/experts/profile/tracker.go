package profile

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/sluice/sluice/internal/engine/experts/policy"
	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	// saveEvery bounds what a crash loses of the counts.
	saveEvery = time.Minute
	// lockTimeout bounds the wait for another part of the model that is saving them.
	lockTimeout = 5 * time.Second
)

// Tracker counts the look-ups of a running cache, and saves them in the background. It is not safe for concurrent use.
type Tracker struct {
	Counts *Counts

	path      string // "" saves nothing
	model     Model
	keys      policy.KeyRange // that the cache serves
	log       *slog.Logger
	isUnsaved bool
	savedAt   time.Time
	saving    sync.WaitGroup
}

func NewTracker(path string, model Model, keys policy.KeyRange, log *slog.Logger) *Tracker {
	return &Tracker{Counts: NewCounts(model.Keys), path: path, model: model, keys: keys, log: log, savedAt: time.Now()}
}

// Load continues from the saved counts, if there are any.
func (t *Tracker) Load() error {
	saved, err := LoadCounts(t.path, t.model)
	if t.path == "" || errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil {
		t.Counts.Tokens = saved.Tokens
		copy(t.Counts.Uses[t.keys.First:t.keys.End], saved.Uses[t.keys.First:])
	}
	return err
}

func (t *Tracker) Use(key int) { t.Counts.Uses[key]++ }

// EndStep follows a decode step of so many tokens.
func (t *Tracker) EndStep(tokens int) {
	t.Counts.AddTokens(tokens)
	t.isUnsaved = t.path != ""
	if t.isUnsaved && time.Since(t.savedAt) > saveEvery {
		t.startSave()
	}
}

// Close saves what is unsaved.
func (t *Tracker) Close() {
	t.saving.Wait() // or an earlier save could finish last
	if t.isUnsaved {
		t.startSave()
		t.saving.Wait()
	}
}

func (t *Tracker) startSave() {
	counts := &Counts{Tokens: t.Counts.Tokens, Uses: slices.Clone(t.Counts.Uses)}
	t.isUnsaved, t.savedAt = false, time.Now()
	t.saving.Go(func() {
		if err := t.save(counts); err != nil {
			t.log.Warn("cannot save the expert profile; --expert-profile off stops trying", "error", err)
		}
	})
}

// save keeps the stored rates of the layers that other parts of the model hold, since they may share the file.
func (t *Tracker) save(counts *Counts) error {
	if t.keys.Len() == t.model.Keys {
		return counts.Save(t.path, t.model)
	}
	ctx, cancel := context.WithTimeout(context.Background(), lockTimeout)
	defer cancel()
	unlock, err := wholefile.Lock(ctx, t.path+".lock", func() {})
	if err != nil {
		return err
	}
	defer unlock()
	if stored, err := LoadCounts(t.path, t.model); err == nil {
		for key, rate := range stored.Rates() {
			if !t.keys.Has(key) {
				counts.Uses[key] = rate * counts.Tokens
			}
		}
	}
	return counts.Save(t.path, t.model)
}
