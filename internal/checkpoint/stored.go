package checkpoint

import (
	"cmp"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/checksum"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/checkpoint/hub"
)

// Role says what a stored file is to its model.
type Role int

// The roles.
const (
	Weights      Role = iota // a checkpoint with its settings, or a GGUF file with its shards
	ImageEncoder             // an mmproj file
	Unfinished               // what a download or a conversion has written so far
	Layers                   // partial files, with what parts of a split model have fetched or converted
	Pack                     // of experts, beside a conversion
	Note                     // a lock, a pin, or where a conversion came from
)

// Stored is files of a model that are used together.
type Stored struct {
	// Model is the name that [Resolve] takes. If the folder that a conversion came from is not known, it is that folder's last name.
	Model string
	Role  Role
	Paths []string
	// Revision has 12 digits.
	Revision string
	// Conversion is the path of the conversion that the files belong to, and Quant its quantization. A download has neither.
	Conversion, Quant string
	// IsInHub says that the files lie in the hub's cache.
	IsInHub bool

	open func() (*gguf.File, error) // for Layers of a GGUF file
}

// Open opens the file that the engine would. It returns nil if this is none, or if it is unreadable.
func (s Stored) Open() (file *gguf.File) {
	switch {
	case s.open != nil:
		file, _ = s.open()
	case s.Role == Weights && isGGUFName(s.Paths[0]):
		file, _ = gguf.Open(s.Paths[0])
	}
	return file
}

// Downloads lists the models in the hub's cache that are GGUF files, or checkpoints that can be converted. It uses no network.
func Downloads(client *hub.Client) (all []Stored) {
	for _, repo := range client.Repos() {
		var stored []Stored
		for _, snapshot := range client.Snapshots(repo) {
			stored = append(stored, storedIn(repo, snapshot)...)
		}
		// A repository with nothing else may be the first download of a GGUF file.
		if paths := client.Unfinished(repo); paths != nil && (stored != nil || len(client.Snapshots(repo)) == 0) {
			stored = append(stored, Stored{Model: repo, Role: Unfinished, Paths: paths, IsInHub: true})
		}
		all = append(all, stored...)
	}
	return all
}

func storedIn(repo string, snapshot hub.Snapshot) (stored []Stored) {
	var names []string
	_ = fs.WalkDir(os.DirFS(snapshot.Dir), ".", func(name string, _ fs.DirEntry, _ error) error {
		if info, err := os.Stat(filepath.Join(snapshot.Dir, name)); err == nil && info.Mode().IsRegular() {
			names = append(names, name)
		}
		return nil
	})
	add := func(model string, role Role, files []string) {
		s := Stored{Model: model, Role: role, Revision: snapshot.Commit[:revisionDigits], IsInHub: true}
		for _, name := range files {
			if slices.Contains(names, name) {
				s.Paths = append(s.Paths, filepath.Join(snapshot.Dir, name))
			}
		}
		if s.Paths != nil {
			stored = append(stored, s)
		}
	}
	roleIf := func(isWhole bool) Role {
		if isWhole {
			return Weights
		}
		return Unfinished
	}

	models := ggufModels(names)
	for _, m := range models {
		add(repo+":"+m.nameAmong(models), roleIf(allExist(snapshot.Dir, m.shards)), m.shards)
	}
	owner := repo
	if len(stored) > 0 {
		owner = stored[0].Model // the models of a repository share its image encoders, which count once
	}
	for _, name := range projectorsAmong(names, "") {
		add(owner, ImageEncoder, []string{name})
	}
	if modelType, _ := readModelType(snapshot.Dir); families()[modelType].architecture != "" {
		shards := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return path.Ext(name) != ".safetensors" })
		if len(shards) > 0 || len(models) == 0 { // a repository of GGUF files may have a config.json too
			add(repo, roleIf(isComplete(snapshot.Dir)), append(settingsFiles(), shards...))
		}
	}
	return stored
}

// nameAmong returns the tag that chooses the model.
func (m ggufModel) nameAmong(models []ggufModel) string {
	if m.tag == "" || len(fitting(models, m.tag)) > 1 {
		return m.name
	}
	return m.tag
}

// conversionName matches what is written for a conversion. Its groups are the conversion's name, the revision, the
// quantization, and what follows.
var conversionName = regexp.MustCompile(
	`^(([0-9a-f]{12})-(\w+)-v\d+)((?:\.mmproj)?\.gguf(?:\.pack|` + regexp.QuoteMeta(sourceSuffix) + `|` +
		regexp.QuoteMeta(checksum.PartialSuffix) + `)?(?:\.lock|\.\d+\.partial)?)$`)

// Conversions lists the files that Sluice has written in the folder "models" of a cache, and no others.
func Conversions(cacheDir string) (all []Stored) {
	folders, _ := os.ReadDir(filepath.Join(cacheDir, modelsFolder))
	for _, folder := range folders {
		dir, model := filepath.Join(cacheDir, modelsFolder, folder.Name()), folder.Name()
		if repo := strings.Replace(model, "--", "/", 1); hub.IsRepo(repo) {
			model = repo
		}
		entries, _ := os.ReadDir(dir)
		for _, entry := range entries {
			match := conversionName.FindStringSubmatch(entry.Name())
			if match == nil || entry.IsDir() {
				continue
			}
			source, _ := readSmall(dir, match[1]+".gguf"+sourceSuffix)
			s := Stored{
				Model: cmp.Or(string(source), model), Role: roleBySuffix(match[4]), Paths: []string{filepath.Join(dir, entry.Name())},
				Revision: match[2], Conversion: filepath.Join(dir, match[1]+".gguf"), Quant: match[3],
			}
			if s.Role == Layers {
				s.open = openStoredPart(s.Conversion, map[string]string{s.Conversion: s.Paths[0]})
			}
			all = append(all, s)
		}
	}
	return all
}

func roleBySuffix(suffix string) Role {
	switch {
	case suffix == ".gguf":
		return Weights
	case suffix == ".mmproj.gguf":
		return ImageEncoder
	case suffix == ".gguf"+checksum.PartialSuffix:
		return Layers
	case suffix == ".gguf.pack":
		return Pack
	case strings.HasSuffix(suffix, ".partial"):
		return Unfinished
	}
	return Note
}
