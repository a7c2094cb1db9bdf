package checkpoint

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

const maxListedModels = 40

var (
	tagPattern = regexp.MustCompile(
		`(?i)(?:^|[-._/])((?:UD-)?(?:[IT]?Q\d(?:_[0-9A-Z]{1,3})*|B?F16|FP16|F32|F8_E4M3|(?:MX|NV)FP4(?:_MOE)?))\b`)
	// Image encoders and the draft heads of speculative decoding lie beside models, with tags of their own.
	companionPattern = regexp.MustCompile(`(?i)mmproj|^(?:imatrix|mtp|eagle3|dflash|dspark)[-._]`)
)

// ggufModel is one GGUF file, or the shards of a split one.
type ggufModel struct {
	name   string   // without a shard's number
	tag    string   // the quantization that the name or its folder gives, or ""
	shards []string // whether or not they are present
}

func isGGUFName(name string) bool { return strings.EqualFold(path.Ext(name), ".gguf") }

// ggufModels finds the language models among files, whose names have forward slashes.
func ggufModels(files []string) []ggufModel {
	byName := map[string]ggufModel{}
	for _, file := range files {
		m := ggufModel{name: gguf.WholeName(file)}
		if _, seen := byName[m.name]; seen && file != m.name { // a whole file wins over its shards
			continue
		}
		if tags := tagPattern.FindAllStringSubmatch(m.name, -1); tags != nil {
			m.tag = tags[len(tags)-1][1]
		}
		base := strings.ToLower(path.Base(file))
		if isGGUFName(file) && !companionPattern.MatchString(base) && (m.tag != "" || !strings.Contains(base, "imatrix")) {
			m.shards = gguf.ShardNames(file)
			byName[m.name] = m
		}
	}
	return slices.SortedFunc(maps.Values(byName), func(a, b ggufModel) int { return cmp.Compare(a.name, b.name) })
}

// is reports whether tag is the model's own, or the name of one of its files.
func (m ggufModel) is(tag string) bool {
	return strings.EqualFold(m.tag, tag) || slices.ContainsFunc(append([]string{m.name}, m.shards...), func(name string) bool {
		return strings.EqualFold(name, tag) || strings.EqualFold(path.Base(name), tag)
	})
}

// endsIn reports whether tag is the last words of the model's name, as Q4_K_XL is of model-UD-Q4_K_XL.gguf.
func (m ggufModel) endsIn(tag string) bool {
	before, ok := strings.CutSuffix(strings.ToLower(m.name), strings.TrimSuffix(strings.ToLower(tag), ".gguf")+".gguf")
	return ok && (before == "" || strings.ContainsAny(before[len(before)-1:], "-._/"))
}

// fitting returns the models that match tag exactly, or else those whose names end in it.
func fitting(models []ggufModel, tag string) []ggufModel {
	if exact := slices.DeleteFunc(slices.Clone(models), func(m ggufModel) bool { return !m.is(tag) }); len(exact) > 0 {
		return exact
	}
	return slices.DeleteFunc(slices.Clone(models), func(m ggufModel) bool { return !m.endsIn(tag) })
}

// listChoices gives, for each model, what to put after the colon, and its size.
func listChoices(models []ggufModel, bytesOf func(file string) int64) string {
	var choices []string
	for _, m := range models[:min(len(models), maxListedModels)] {
		choice, bytes := m.tag, int64(0)
		if m.tag == "" || len(fitting(models, m.tag)) > 1 {
			choice = fmt.Sprintf("%q", m.name)
		}
		for _, shard := range m.shards {
			bytes += bytesOf(shard)
		}
		choices = append(choices, fmt.Sprintf("%s (%s)", choice, humanize.IBytes(uint64(bytes))))
	}
	if more := len(models) - len(choices); more > 0 {
		choices = append(choices, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(choices, ", ")
}
