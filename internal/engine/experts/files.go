package experts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/host/wholefile"
)

const (
	// saveProfileEvery bounds what a crash loses of the use counts.
	saveProfileEvery = time.Minute
	// profileLockTime bounds the wait for another part of the model that is saving them.
	profileLockTime = 5 * time.Second
)

// Files are the places of what is kept for one model. An empty path is not in use.
type Files struct {
	Model      profile.Model
	Profile    string // use counts
	Classifier string
	Clusters   string // of experts that calibration saw used together
	Pack       string
}

// Files says where the model's files are, whether or not they exist yet.
func (o Options) Files(model *gguf.File, shape Shape) (Files, error) {
	fingerprint, err := model.Fingerprint()
	place := func(setting, name string) string {
		switch {
		case setting != "" && setting != Auto && setting != Off:
			return setting
		case setting == Off || o.CacheDir == "":
			return ""
		}
		return filepath.Join(o.CacheDir, "experts", fingerprint, name)
	}
	files := Files{
		Model:   profile.Model{Fingerprint: fingerprint, Keys: shape.layout().Keys()},
		Profile: place(o.Profile, "profile.json"), Pack: place(o.Pack, "experts.pack"),
	}
	if files.Profile != "" {
		files.Classifier, files.Clusters = files.Profile+".classifier", files.Profile+".clusters"
	}
	return files, err
}

// learned is what the cache knows of the workload.
type learned struct {
	files      Files
	counts     *profile.Counts
	classifier *profile.Classifier // never changes; may be nil
	unsaved    bool
	savedAt    time.Time
}

func (c *Cache) loadProfile() (err error) {
	l := &c.learned
	l.counts, l.savedAt = profile.NewCounts(c.layout.Keys()), time.Now()
	if c.own.keys() == 0 {
		return nil
	}
	if l.files, err = c.opts.Files(c.model, c.shape); err != nil || l.files.Profile == "" {
		return err
	}
	switch counts, err := profile.LoadCounts(l.files.Profile, l.files.Model); {
	case err == nil:
		l.counts.Tokens = counts.Tokens
		copy(l.counts.Uses[c.own.first:c.own.end], counts.Uses[c.own.first:])
	case errors.Is(err, fs.ErrNotExist):
	case c.opts.Profile != Auto: // The user named it, and it would be overwritten.
		return fmt.Errorf("expert profile %s: %w; name another file, or delete it", l.files.Profile, err)
	default:
		c.log.Warn("starting a new expert profile", "path", l.files.Profile, "reason", err)
	}
	if !c.opts.prefetchesJobs() {
		return nil
	}
	if l.classifier, err = profile.LoadClassifier(l.files.Classifier, l.files.Model); err != nil && !errors.Is(err, fs.ErrNotExist) {
		c.log.Warn("ignoring the prompt classifier: run 'sluice experts calibrate' again", "path", l.files.Classifier, "reason", err)
	}
	return nil
}

// learn follows a decode step of so many tokens.
func (c *Cache) learn(tokens int) {
	l := &c.learned
	l.counts.AddTokens(tokens)
	if l.unsaved = l.files.Profile != ""; l.unsaved && time.Since(l.savedAt) > saveProfileEvery {
		l.savedAt = time.Now()
		c.saving.Go(c.saveProfile)
	}
}

func (c *Cache) saveProfile() {
	l := &c.learned
	c.mu.Lock()
	counts, unsaved := profile.Counts{Tokens: l.counts.Tokens, Uses: slices.Clone(l.counts.Uses)}, l.unsaved
	l.unsaved = false
	c.mu.Unlock()
	if !unsaved {
		return
	}
	if err := c.saveCounts(&counts); err != nil {
		c.log.Warn("cannot save the expert profile; --expert-profile off stops trying", "error", err)
	}
}

// saveCounts keeps the stored rates of the layers that other parts of the model hold, since they may share the file.
func (c *Cache) saveCounts(counts *profile.Counts) error {
	files := c.learned.files
	if c.own.keys() == len(counts.Uses) {
		return counts.Save(files.Profile, files.Model)
	}
	ctx, cancel := context.WithTimeout(context.Background(), profileLockTime)
	defer cancel()
	unlock, err := wholefile.Lock(ctx, files.Profile+".lock", func() {})
	if err != nil {
		return err
	}
	defer unlock()
	if stored, err := profile.LoadCounts(files.Profile, files.Model); err == nil {
		for key, rate := range stored.Rates() {
			if !c.own.has(key) {
				counts.Uses[key] = rate * counts.Tokens
			}
		}
	}
	return counts.Save(files.Profile, files.Model)
}
