package inspect

import (
	"fmt"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
)

// Fit says whether and how a model would run on this machine, as it is now.
type Fit struct {
	Supported bool   `json:"supported"` // on a machine with enough memory
	Runs      bool   `json:"runs"`
	Reason    string `json:"reason,omitempty"` // why it does not run, or takes only raw prompts

	Layers           string  `json:"layers_held,omitempty"` // of a part, which the sizes below are for
	LeastMemoryBytes int64   `json:"least_memory_bytes,omitempty"`
	MemoryBytes      int64   `json:"memory_bytes,omitempty"`
	MemorySource     string  `json:"memory_from,omitempty"`
	Context          int     `json:"context,omitempty"`
	KVType           string  `json:"kv_type,omitempty"`
	CacheBytes       int64   `json:"expert_cache_bytes,omitempty"`
	CacheShare       float64 `json:"expert_cache_share,omitempty"`
	UsesHead         bool    `json:"uses_prediction_head,omitempty"`
	NoHeadReason     string  `json:"no_prediction_head_reason,omitempty"`

	GPU              string  `json:"gpu,omitempty"`
	IsIntegrated     bool    `json:"gpu_integrated,omitempty"`
	VRAMBytes        int64   `json:"vram_bytes,omitempty"`
	VRAMExpertsBytes int64   `json:"vram_experts_bytes,omitempty"`
	VRAMExpertsShare float64 `json:"vram_experts_share,omitempty"`
}

// Supported says why no machine could run file, from its header alone.
func Supported(file *gguf.File) error {
	if checkpoint.IsEncoder(&file.Header) {
		_, err := supportedEncoder(file)
		return err
	}
	_, _, err := supportedModel(file)
	return err
}

func supportedEncoder(file *gguf.File) (*encoder.Text, error) {
	text, err := encoder.NewText(file)
	if err != nil {
		return nil, err
	}
	if _, err := tokenizer.NewWordPiece(file.Metadata); err != nil {
		return nil, fmt.Errorf("cannot run %s: %w", file.Path, err)
	}
	return text, nil
}

func fitEncoder(file *gguf.File, config engine.Config) Fit {
	text, err := supportedEncoder(file)
	if err != nil {
		return Fit{Reason: err.Error()}
	}
	f := Fit{Supported: true}
	f.MemoryBytes, f.MemorySource, err = planner.Total(config.MemoryBytes)
	switch {
	case err != nil:
		f.Reason = err.Error()
	case text.WeightBytes()+text.ScratchBytes() > f.MemoryBytes:
		f.Reason = "its weights and activations do not fit in the memory budget"
	default:
		f.Runs, f.Context = true, text.MaxTokens
	}
	return f
}

func supportedModel(file *gguf.File) (*model.Model, *tokenizer.Tokenizer, error) {
	if err := checkpoint.CheckPurpose(&file.Header); err != nil {
		return nil, nil, fmt.Errorf("cannot run %s: %w", file.Path, err)
	}
	m, err := model.Describe(file)
	if err != nil {
		return nil, nil, err
	}
	tok, err := tokenizer.New(file.Metadata)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot run %s: %w", file.Path, err)
	}
	return m, tok, nil
}

func fit(file *gguf.File, config engine.Config) Fit {
	if checkpoint.IsEncoder(&file.Header) {
		return fitEncoder(file, config)
	}
	m, tok, err := supportedModel(file)
	if err != nil {
		return Fit{Reason: err.Error()}
	}
	layers := heldLayers(m, config.Layers)
	budget, leastBytes, err := engine.Plan(file, config)
	if err != nil {
		return Fit{Supported: true, Reason: err.Error(), Layers: layers, LeastMemoryBytes: leastBytes}
	}
	f := Fit{
		Supported: true, Runs: true, KVType: config.KVType.String(), Layers: layers, LeastMemoryBytes: leastBytes,
		MemoryBytes: budget.TotalBytes, MemorySource: budget.Source, Context: budget.Context,
		UsesHead: budget.HasHead, NoHeadReason: budget.NoHeadReason,
		GPU: budget.GPU.Name, IsIntegrated: budget.GPU.IsIntegrated, VRAMBytes: budget.GPU.TotalBytes,
	}
	if budget.ExpertBytes > 0 {
		f.CacheBytes, f.CacheShare = budget.CacheBytes, float64(budget.CacheBytes)/float64(budget.ExpertBytes)
		f.VRAMExpertsBytes, f.VRAMExpertsShare = budget.GPU.CacheBytes, float64(budget.GPU.CacheBytes)/float64(budget.ExpertBytes)
	}
	if _, err := chat.New(file.Metadata, tok); err != nil {
		f.Reason = "only raw prompts work: " + err.Error()
	}
	return f
}

// heldLayers is empty for the whole model, and for a selection that Plan refuses.
func heldLayers(m *model.Model, selection model.Selection) string {
	if m.Select(selection) != nil || !m.IsSplit() {
		return ""
	}
	return m.Range.String()
}

func (f Fit) addRows(add func(label string, value any)) {
	answers := map[bool]string{true: "yes", false: "no"}
	add("supported", answers[f.Supported])
	add("runs here", answers[f.Runs])
	add("reason", f.Reason)
	add("layers held", f.Layers)
	if f.LeastMemoryBytes > 0 {
		add("least memory", fmt.Sprintf("%d MiB", (f.LeastMemoryBytes+1<<20-1)>>20)) // rounded up, so that --memory takes it
	}
	if f.Runs {
		add("memory budget", fmt.Sprintf("%s (from %s)", memory.FormatSize(f.MemoryBytes), f.MemorySource))
		add("context here", f.Context)
		add("KV type", f.KVType)
	}
	if f.UsesHead {
		add("prediction head here", "used")
	} else if f.NoHeadReason != "" {
		add("prediction head here", "not used: "+f.NoHeadReason)
	}
	addExperts := func(label string, bytes int64, share float64) {
		if bytes > 0 {
			add(label, fmt.Sprintf("%s, %d%% of the experts", memory.FormatSize(bytes), int(100*share)))
		}
	}
	addExperts("expert cache", f.CacheBytes, f.CacheShare)
	if f.VRAMBytes > 0 {
		add("GPU", f.GPU)
		vram := memory.FormatSize(f.VRAMBytes)
		if f.IsIntegrated {
			vram += ", out of the memory budget"
		}
		add("VRAM budget", vram)
		addExperts("experts in VRAM", f.VRAMExpertsBytes, f.VRAMExpertsShare)
	}
}
