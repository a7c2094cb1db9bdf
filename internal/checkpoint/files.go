package checkpoint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/sluice/sluice/internal/text/charset"
)

// The files of a checkpoint.
const (
	configFile          = "config.json"
	generationFile      = "generation_config.json"
	tokenizerFile       = "tokenizer.json"
	piecesFile          = "tokenizer.model"
	addedTokensFile     = "added_tokens.json"
	tokenizerConfigFile = "tokenizer_config.json"
	specialTokensFile   = "special_tokens_map.json"
	templateFile        = "chat_template.jinja"
	templateJSONFile    = "chat_template.json"
	indexFile           = "model.safetensors.index.json"
	weightsFile         = "model.safetensors"
	preprocessorFile    = "preprocessor_config.json"

	// Those of sentence-transformers.
	modulesFile  = "modules.json"
	poolingFile  = "1_Pooling/config.json"
	sentenceFile = "sentence_bert_config.json"
)

const maxSettingsBytes = 64 << 20 // of any file but the weights

// settingsFiles lists every file that conversion reads besides the weights.
func settingsFiles() []string {
	return []string{
		configFile, generationFile, tokenizerConfigFile, specialTokensFile,
		templateFile, templateJSONFile, indexFile, tokenizerFile, piecesFile, addedTokensFile,
		preprocessorFile, modulesFile, poolingFile, sentenceFile,
	}
}

// readSmall reads a file of the checkpoint other than the weights.
func readSmall(dir, name string) ([]byte, error) {
	path := filepath.Join(dir, name)
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() || info.Size() > maxSettingsBytes {
		return nil, fmt.Errorf("%s is not a regular file of at most %d MiB", name, maxSettingsBytes>>20)
	}
	data, err := os.ReadFile(path)
	if isLFSPointer(data) {
		return nil, fmt.Errorf("%s %w", name, errLFSPointer)
	}
	return data, err
}

func readText(dir, name string) ([]byte, error) {
	data, err := readSmall(dir, name)
	if err != nil {
		return nil, err
	}
	text, err := charset.ReadAll(bytes.NewReader(data), nil, maxSettingsBytes)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return text, nil
}

var errLFSPointer = errors.New("is a Git LFS pointer; run `git lfs pull` to fetch the file itself")

func isLFSPointer(start []byte) bool {
	return bytes.HasPrefix(start, []byte("version https://git-lfs"))
}

// readJSON decodes a file into value, and reports whether the file exists.
func readJSON(dir, name string, value any) (found bool, err error) {
	data, err := readText(dir, name)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	if err != nil {
		return false, err
	}
	return true, decodeJSON(name, data, value)
}

func decodeJSON(name string, data []byte, value any) error {
	err := json.Unmarshal(data, value)
	if wrong, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && wrong.Field != "" {
		return fmt.Errorf("%s: %s cannot be a JSON %s; correct it, or download the file again",
			name, wrong.Field, wrong.Value)
	}
	if err != nil {
		return fmt.Errorf("%s is damaged (%w); download it again", name, err)
	}
	return nil
}

// shardNames returns the files that hold the weights, whether or not they are present.
func shardNames(dir string) ([]string, error) {
	var index struct {
		Shards map[string]string `json:"weight_map"`
	}
	found, err := readJSON(dir, indexFile, &index)
	if err != nil || !found || exists(filepath.Join(dir, weightsFile)) { // transformers prefers it too
		return []string{weightsFile}, err
	}
	names := slices.Compact(slices.Sorted(maps.Values(index.Shards)))
	for _, name := range names {
		if !filepath.IsLocal(name) {
			return nil, fmt.Errorf("%s names %q, which is outside the checkpoint", indexFile, name)
		}
	}
	return names, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func allExist(dir string, names []string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !exists(filepath.Join(dir, name)) })
}
