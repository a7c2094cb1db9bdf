package orchestrator

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/goccy/go-yaml"

	"github.com/sluice/sluice/internal/text/charset"
	"github.com/sluice/sluice/internal/text/spelling"
	"github.com/sluice/sluice/internal/wire"
)

const maxPipelineBytes = 16 << 10

// pipelineFile may also be written as its list of stages alone.
type pipelineFile struct {
	Version *string
	Stages  []any // each is a stageEntry, or its name alone
}

type stageEntry struct {
	Name, Output   string
	Stream         *boolean
	HiddenStates   boolean `yaml:"hidden_states"`
	ToolCallDeltas boolean `yaml:"tool_call_deltas"`
}

// ReadPipeline reads a list of stages from a YAML or JSON file:
//
//	stages:
//	  - first
//	  - {name: speak, output: audio, stream: false}
func ReadPipeline(path string) ([]Stage, error) {
	text, err := charset.ReadFile(path, nil, maxPipelineBytes)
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
	// Text that was copied from a web page may have no-break spaces.
	plain := strings.NewReplacer("\r\n", "\n", "\u00a0", " ").Replace(string(text))
	// Anchors, merge keys and tags are resolved first, because the library gets some of them wrong in a struct.
	var document, next any
	documents := yaml.NewDecoder(strings.NewReader(plain))
	if err := documents.Decode(&document); err != nil && !errors.Is(err, io.EOF) {
		return nil, fmt.Errorf("bad YAML: %s", yaml.FormatError(err, false, false))
	}
	if documents.Decode(&next) == nil && next != nil {
		return nil, errors.New("a pipeline is one YAML document: remove the --- between its parts")
	}
	listPath := "$.stages"
	if list, ok := document.([]any); ok {
		document, listPath = map[string]any{"stages": list}, "$"
	}
	var file pipelineFile
	unknownKey, err := decodeStrict(document, &file, "version", "stages")
	switch {
	case unknownKey != "":
		return nil, atLine(plain, "$."+unknownKey, err)
	case err != nil || file.Stages == nil:
		return nil, errors.New(`expected "stages:" and then a list, such as "- name: first"`)
	case file.Version != nil && *file.Version != "1":
		return nil, atLine(plain, "$.version", errors.New("version must be 1, the one that this program reads"))
	}
	stages := make([]Stage, len(file.Stages))
	for i, entry := range file.Stages {
		stages[i], err = parseStage(entry)
		if err := cmp.Or(err, validateStage(stages[i], stages[:i])); err != nil {
			return nil, atLine(plain, fmt.Sprintf("%s[%d]", listPath, i), err)
		}
	}
	return stages, validateStages(stages)
}

func parseStage(value any) (Stage, error) {
	if name, ok := value.(string); ok {
		value = map[string]any{"name": name}
	}
	var entry stageEntry
	_, err := decodeStrict(value, &entry, "name", "output", "stream", "hidden_states", "tool_call_deltas")
	if errors.As(err, new(yaml.Error)) {
		err = errors.New("expected a name, or the keys name, output, stream, hidden_states and tool_call_deltas with one value each")
	}
	return Stage{
		Name: entry.Name, Output: strings.ToLower(cmp.Or(entry.Output, defaultOutputType)),
		Stream: entry.Stream == nil || bool(*entry.Stream), HiddenStates: bool(entry.HiddenStates),
		ToolCallDeltas: bool(entry.ToolCallDeltas),
	}, err
}

// decodeStrict fills a struct that has these keys.
func decodeStrict(value, target any, keys ...string) (unknownKey string, err error) {
	text, _ := yaml.MarshalWithOptions(value, yaml.JSON()) // it came from YAML
	err = yaml.UnmarshalWithOptions(text, target, yaml.Strict())
	if unknown, ok := errors.AsType[*yaml.UnknownFieldError](err); ok {
		key := wire.Clip(unknown.Token.Value, 64)
		if nearest := spelling.Nearest(key, keys); nearest != "" {
			return key, fmt.Errorf("unknown key %q: the nearest known one is %q", key, nearest)
		}
		return key, fmt.Errorf("unknown key %q: use one of %s", key, strings.Join(keys, ", "))
	}
	return "", err
}

// atLine adds to err the line on which the value at a YAML path begins.
func atLine(text, path string, err error) error {
	if query, bad := yaml.PathString(path); bad == nil {
		if node, _ := query.ReadNode(strings.NewReader(text)); node != nil {
			return fmt.Errorf("line %d: %w", node.GetToken().Position.Line, err)
		}
	}
	return err
}

// boolean also takes the words that YAML 1.1 tools write.
type boolean bool

func (b *boolean) UnmarshalYAML(text []byte) error {
	switch strings.ToLower(strings.Trim(string(text), "\" \n")) {
	case "true", "yes", "on":
		*b = true
	case "false", "no", "off":
		*b = false
	default:
		return errors.New("stream, hidden_states and tool_call_deltas must be true or false")
	}
	return nil
}
