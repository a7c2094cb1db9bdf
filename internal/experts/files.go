package experts

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/experts/profile"
	"github.com/sluice/sluice/internal/gguf"
)

// saveProfileEvery bounds what a crash loses of the use counts.
const saveProfileEvery = time.Minute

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
	l.counts, l.savedAt = profile.NewCounts(len(c.entries)), time.Now()
	if len(c.entries) == 0 {
		return nil
	}
	if l.files, err = c.opts.Files(c.model, c.shape); err != nil || l.files.Profile == "" {
		return err
	}
	switch counts, err := profile.LoadCounts(l.files.Profile, l.files.Model); {
	case err == nil:
		l.counts = counts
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
		c.running.Go(c.saveProfile)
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
	if err := counts.Save(l.files.Profile, l.files.Model); err != nil {
		c.log.Warn("cannot save the expert profile; --expert-profile off stops trying", "error", err)
	}
}
