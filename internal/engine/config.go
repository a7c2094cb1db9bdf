package engine

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/kv"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/round"
)

const (
	MaxThreads      = 1024
	MaxBatch        = 1024
	MaxPrefillChunk = 8192
)

// Config holds the user's settings. Each one's zero value leaves it to the engine.
type Config struct {
	Threads      int
	MaxBatch     int // sequences in a decode step
	Context      int // tokens in a sequence
	PrefillChunk int // tokens in a prefill pass
	Layers       model.Selection
	ISA          string
	MemoryBytes  int64
	Experts      experts.Options
	GPU          planner.GPUOptions
	Prefix       PrefixOptions
	Log          *slog.Logger
}

// PrefixOptions size the prefix cache. The zero value is an automatic size in memory, and nothing on disk.
type PrefixOptions struct {
	IsOff     bool
	IdleBytes int64 // the most memory in pages that no sequence uses
	DiskBytes int64
	Dir       string // of the store on disk
}

func (c Config) validate() error {
	inRange := func(flag string, value, most int) error {
		if value < 0 || value > most {
			return fmt.Errorf("--%s is %d; it must be from 1 to %d, or 0 for automatic", flag, value, most)
		}
		return nil
	}
	err := cmp.Or(inRange("threads", c.Threads, MaxThreads), inRange("max-batch", c.MaxBatch, MaxBatch),
		inRange("prefill-chunk", c.PrefillChunk, MaxPrefillChunk))
	switch {
	case err != nil:
		return err
	case c.Prefix.DiskBytes > 0 && (c.Prefix.IsOff || c.Prefix.Dir == ""):
		return errors.New("--prefix-cache-disk needs a --cache-dir, and a --prefix-cache that is not off")
	case c.Prefix.DiskBytes > 0 && c.Layers != (model.Selection{}):
		return errors.New("--prefix-cache-disk does not work with --layers: no one part has a prefix's KV")
	case c.Layers.Parts() > ring.MaxParts:
		return fmt.Errorf("--layers: a model can be split into at most %d parts, not %d", ring.MaxParts, c.Layers.Parts())
	}
	return c.GPU.Validate()
}

// describe checks the settings and the model, and leaves it the layers that this engine computes.
func describe(file *gguf.File, c Config) (m *model.Model, _ planner.Settings, err error) {
	if err = c.validate(); err == nil {
		m, err = model.Describe(file)
	}
	if err != nil {
		return nil, planner.Settings{}, err
	}
	statePages := round.Pieces(m.StateBytes(), m.PageBytes())
	if err := m.Select(c.Layers); err != nil {
		return nil, planner.Settings{}, fmt.Errorf("--layers: %w", err)
	}
	return m, planner.Settings{
		Threads: cmp.Or(c.Threads, cores.Usable()), MaxBatch: c.MaxBatch, Context: c.Context, PrefillChunk: c.PrefillChunk,
		MemoryBytes: c.MemoryBytes, PrefixBytes: c.Prefix.IdleBytes, IsPrefixOff: c.Prefix.IsOff, Experts: c.Experts, GPU: c.GPU,
		KV: kv.Sizes{PageBytes: m.PageBytes(), StateBytes: m.StateBytes(), StatePages: statePages},
	}, nil
}

// Plan returns the budget that Open would choose now, or why it would refuse, and the least memory
// with which it would start. That is zero if no amount helps. Plan needs only the file's header, and
// measures no speeds: for a GPU, it leaves the back end auto open.
func Plan(file *gguf.File, config Config) (budget planner.Budget, leastBytes int64, err error) {
	m, settings, err := describe(file, config)
	if err != nil {
		return budget, 0, err
	}
	card, err := settings.GPU.OpenCard(m)
	if err != nil {
		return budget, 0, err
	}
	if card != nil {
		defer func() { err = errors.Join(err, card.Close()) }()
	}
	oneByte := settings
	oneByte.MemoryBytes = 1
	_, err = planner.Plan(m, oneByte, card)
	if tooLittle, ok := errors.AsType[*planner.TooLittleMemoryError](err); ok {
		leastBytes = tooLittle.LeastBytes
	}
	budget, err = planner.Plan(m, settings, card)
	return budget, leastBytes, err
}
