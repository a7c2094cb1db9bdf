package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/goccy/go-yaml"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/sluice/sluice/internal/text/spelling"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// Stage is one step of a pipeline.
type Stage struct {
	Name string
	// Output is text, audio, image or bytes. Empty means text.
	Output string
	// Stream says that output moves on as it is made. Otherwise it moves when the stage ends.
	Stream bool
	// HiddenStates asks for the model's last hidden state with each token of the stage's input.
	HiddenStates bool
}

const (
	maxStages         = 16
	maxPipelineBytes  = 16 << 10
	pipelineVersion   = 1
	defaultOutputType = "text"
)

func stageNames(stages []Stage) []string {
	names := make([]string, len(stages))
	for i, stage := range stages {
		names[i] = stage.Name
	}
	return names
}

func validateStages(stages []Stage) error {
	if len(stages) == 0 || len(stages) > maxStages {
		return fmt.Errorf("a pipeline has 1 to %d stages (found %d)", maxStages, len(stages))
	}
	names := stageNames(stages)
	for i, stage := range stages {
		_, notNumber := strconv.Atoi(stage.Name)
		switch {
		case !wire.ValidID(stage.Name) || notNumber == nil:
			return fmt.Errorf("stage %d needs a name of 1 to %d of A-Z, a-z, 0-9, _ and - that is not a number (found %q)",
				i, wire.MaxIDBytes, wire.Clip(stage.Name, 80))
		case isLedgerPart(stage.Name) || stage.Name == metrics.LedgerRetry || stage.Name == metrics.LedgerOther:
			return fmt.Errorf("a stage cannot be named %s, which is an entry of the ledger", stage.Name)
		case stage.Name == metrics.FollowerStage:
			return fmt.Errorf("a stage cannot be named %s, which stands for the parts of a split model", stage.Name)
		case slices.Index(names, stage.Name) < i:
			return fmt.Errorf("stage %s is listed twice", stage.Name)
		case !slices.Contains([]string{"", "text", "audio", "image", "bytes"}, stage.Output):
			return fmt.Errorf("stage %s: output must be text, audio, image or bytes (found %q)", stage.Name, wire.Clip(stage.Output, 40))
		case stage.HiddenStates && i == 0:
			return fmt.Errorf("stage %s asks for hidden_states, and no stage comes before it", stage.Name)
		}
	}
	return nil
}

// stageCount is how many stages a job passes through.
func stageCount(stages []Stage, final wire.StageRef) (int, error) {
	if final == "" {
		return len(stages), nil
	}
	for i, stage := range stages {
		if string(final) == stage.Name || string(final) == strconv.Itoa(i) {
			return i + 1, nil
		}
	}
	return 0, wire.ErrInvalidJob.Withf("final_stage must be one of %s, or 0 to %d (found %q)",
		strings.Join(stageNames(stages), ", "), len(stages)-1, wire.Clip(string(final), 80))
}

// ReadPipeline reads a list of stages from a YAML or JSON file:
//
//	stages:
//	  - prefill
//	  - {name: speak, output: audio, stream: false}
func ReadPipeline(path string) ([]Stage, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("cannot read the pipeline: %w", err)
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxPipelineBytes+1))
	if err != nil {
		return nil, fmt.Errorf("cannot read the pipeline: %w", err)
	}
	stages, err := parsePipeline(text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return stages, nil
}

func parsePipeline(text []byte) ([]Stage, error) {
	if len(text) > maxPipelineBytes {
		return nil, fmt.Errorf("a pipeline file may have %d bytes at most", maxPipelineBytes)
	}
	// Text that was copied from a web page may have no-break spaces.
	plain := strings.NewReplacer("\r\n", "\n", "\u00a0", " ").Replace(string(text))
	var document any
	if err := yaml.Unmarshal([]byte(plain), &document); err != nil {
		return nil, fmt.Errorf("bad YAML: %s", yaml.FormatError(err, false, false))
	}
	if top, ok := document.(map[string]any); ok {
		if err := checkKeys(top, "version", "stages"); err != nil {
			return nil, err
		}
		if version := top["version"]; version != nil && version != any(uint64(pipelineVersion)) && version != any(strconv.Itoa(pipelineVersion)) {
			return nil, fmt.Errorf("version must be %d, the one that this program reads", pipelineVersion)
		}
		document = top["stages"]
	}
	entries, ok := document.([]any)
	if !ok {
		return nil, errors.New(`expected "stages:" and then a list, such as "- name: prefill"`)
	}
	stages := make([]Stage, len(entries))
	for i, entry := range entries {
		var err error
		if stages[i], err = parseStage(entry); err != nil {
			return nil, fmt.Errorf("stage %d: %w", i, err)
		}
	}
	if err := validateStages(stages); err != nil {
		return nil, err
	}
	return stages, nil
}

func parseStage(entry any) (Stage, error) {
	stage := Stage{Output: defaultOutputType, Stream: true}
	switch entry := entry.(type) {
	case string:
		stage.Name = entry
		return stage, nil
	case map[string]any:
		// YAML 1.1 tools write these for booleans.
		for _, key := range []string{"stream", "hidden_states"} {
			word, _ := entry[key].(string)
			if on, known := map[string]bool{"yes": true, "on": true, "no": false, "off": false}[strings.ToLower(word)]; known {
				entry[key] = on
			}
		}
		err := cmp.Or(checkKeys(entry, "name", "output", "stream", "hidden_states"), field(entry, "name", "text", &stage.Name),
			field(entry, "output", "text", &stage.Output), field(entry, "stream", "true or false", &stage.Stream),
			field(entry, "hidden_states", "true or false", &stage.HiddenStates))
		stage.Output = strings.ToLower(stage.Output)
		return stage, err
	default:
		return stage, errors.New("expected a name, or the keys name, output, stream and hidden_states")
	}
}

func field[T any](entry map[string]any, key, kind string, target *T) error {
	if entry[key] == nil {
		return nil
	}
	value, ok := entry[key].(T)
	if !ok {
		return fmt.Errorf("%s must be %s", key, kind)
	}
	*target = value
	return nil
}

func checkKeys(entry map[string]any, known ...string) error {
	for _, key := range slices.Sorted(maps.Keys(entry)) {
		if !slices.Contains(known, key) {
			return fmt.Errorf("unknown key %q: the nearest known one is %q", wire.Clip(key, 64), spelling.Nearest(key, known))
		}
	}
	return nil
}
