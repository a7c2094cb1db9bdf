package checkpoint

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// describePooling adds what sentence-transformers does around the model to m. Without its files, that library takes
// the mean, and does not normalize.
func describePooling(dir string, c *config, m gguf.Metadata) error {
	var modules []struct{ Path, Type string }
	if _, err := readJSON(dir, modulesFile, &modules); err != nil {
		return err
	}
	pooling, normalizes := MeanPooling, false
	for _, module := range modules {
		var err error
		switch kind := strings.TrimPrefix(path.Ext(module.Type), "."); {
		case kind == "Transformer" && module.Path == "":
		case kind == "Normalize":
			normalizes = true
		case kind == "Pooling" && module.Path == path.Dir(poolingFile):
			pooling, err = readPooling(dir)
		default:
			err = fmt.Errorf("%s has the module %.80q in %.80q, which is not supported; use a model without it",
				modulesFile, module.Type, module.Path)
		}
		if err != nil {
			return err
		}
	}
	if c.classifies() {
		pooling = RankPooling
	}
	m[c.family.architecture+poolingKey], m[c.family.architecture+normalizesKey] = uint32(pooling), normalizes
	return describeLength(dir, c, m)
}

func readPooling(dir string) (Pooling, error) {
	var settings map[string]any
	found, err := readJSON(dir, poolingFile, &settings)
	if err != nil {
		return 0, err
	}
	if !found {
		return 0, fmt.Errorf("%s is missing; download it", poolingFile)
	}
	var modes []string
	if mode := settings["pooling_mode"]; mode != nil {
		modes = append(modes, fmt.Sprint(mode))
	}
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		if mode, ok := strings.CutPrefix(key, "pooling_mode_"); ok && settings[key] == true {
			modes = append(modes, mode)
		}
	}
	mode := strings.Join(modes, " and ")
	if settings["include_prompt"] == false {
		mode += " without the prompt"
	}
	pooling, ok := map[string]Pooling{
		"mean": MeanPooling, "mean_tokens": MeanPooling, "cls": FirstPooling, "cls_token": FirstPooling, "lasttoken": LastPooling,
	}[mode]
	if !ok {
		return 0, fmt.Errorf("%s: pooling by %.80q is not supported; use a model that pools by mean, cls or lasttoken", poolingFile, mode)
	}
	return pooling, nil
}

// describeLength records the longest text that the model is meant for, which may be less than it has positions.
func describeLength(dir string, c *config, m gguf.Metadata) error {
	var settings struct {
		Tokenizer float64 `json:"model_max_length"` // 1e30 stands for none
		Sentence  float64 `json:"max_seq_length"`
	}
	for _, name := range []string{tokenizerConfigFile, sentenceFile} {
		if _, err := readJSON(dir, name, &settings); err != nil {
			return err
		}
	}
	for _, limit := range []float64{settings.Tokenizer, settings.Sentence} { // the later wins
		if limit >= 1 {
			m[c.family.architecture+maxTokensKey] = uint32(min(limit, float64(c.Context)))
		}
	}
	var sentence struct {
		Lowercases bool `json:"do_lower_case"`
	}
	if _, err := readJSON(dir, sentenceFile, &sentence); err != nil {
		return err
	}
	if sentence.Lowercases && m[lowercaseKey] != true {
		return fmt.Errorf("%s sets do_lower_case for a tokenizer that keeps case, which is not supported; use another model", sentenceFile)
	}
	return nil
}
