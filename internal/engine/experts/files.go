package experts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts/hitcurve"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/host/wholefile"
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
		return filepath.Join(o.folderOf(fingerprint), name)
	}
	files := Files{
		Model:   profile.Model{Fingerprint: fingerprint, Keys: shape.layout().Keys()},
		Profile: place(o.Profile, "profile.json"), Pack: place(o.Pack, shape.packName()),
	}
	if files.Profile != "" {
		files.Classifier, files.Clusters = files.Profile+".classifier", files.Profile+".clusters"
	}
	return files, err
}

// packName has the layers of a part, since several may share a folder.
func (s Shape) packName() string {
	if s.before+s.after == 0 {
		return "experts.pack"
	}
	return fmt.Sprintf("experts-%d-%d.pack", s.before, len(s.Layers)-s.after-1)
}

func (o Options) folderOf(fingerprint string) string {
	return filepath.Join(o.CacheDir, "experts", fingerprint)
}

// UseFiles has 'sluice models rm' spare the model's pack and profile in CacheDir, until release.
func (o Options) UseFiles(model *gguf.File) (release func()) {
	fingerprint, err := model.Fingerprint()
	if err != nil || o.CacheDir == "" {
		return func() {} // there are no such files
	}
	folder := o.folderOf(fingerprint)
	if o.Profile == "" || o.Profile == Auto {
		_ = os.MkdirAll(folder, 0o755) // saving the profile reports the error
	}
	return wholefile.Mark(filepath.Join(folder, "use.lock"))
}

// openObservers starts the observers from the model's files. On success the caller must call endTrace, if it is set.
func (c *Cache) openObservers() (err error) {
	c.files.Model.Keys = c.drafts.First
	if c.own.Len() > 0 {
		c.files, err = c.opts.Files(c.model, c.shape)
		if err != nil {
			return err
		}
	}
	c.curve = hitcurve.New(c.own)
	c.profile = profile.NewTracker(c.files.Profile, c.files.Model, c.own, c.log)
	if err := c.profile.Load(); err != nil {
		if c.opts.Profile != Auto { // The user named it, and it would be overwritten.
			return fmt.Errorf("expert profile %s: %w; name another file, or delete it", c.files.Profile, err)
		}
		c.log.Warn("starting a new expert profile", "path", c.files.Profile, "reason", err)
	}
	if path := c.files.Classifier; path != "" && c.opts.prefetchesJobs() {
		c.classifier, err = profile.LoadClassifier(path, c.files.Model)
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			c.log.Warn("ignoring the prompt classifier: run 'sluice experts calibrate' again", "path", path, "reason", err)
		}
	}
	c.recorder = newRecorder(c.model.ModelName(), c.shape, c.nextJob.Origin)
	return c.openTrace()
}

func (c *Cache) openTrace() error {
	if c.opts.Trace == "" {
		return nil
	}
	file, err := trace.Create(c.opts.Trace)
	if err != nil {
		return err
	}
	stop, err := c.Record(file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	c.endTrace = func() error { return errors.Join(stop(), file.Close()) }
	return nil
}
