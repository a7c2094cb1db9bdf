package node

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/encoder"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/cores"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/prefill"
)

// The values of --vision.
const (
	VisionAuto = "auto"
	VisionOn   = "on"
	VisionOff  = "off"
)

// With VisionAuto, pictures may take a third of the budget.
const visionDivisor = 3

// OpenSight returns the image encoder with which the named stages run a model, or nil if they do not see.
func OpenSight(file *gguf.File, mode string, options vision.Options, names []string, config engine.Config) (*vision.Model, error) {
	encodes, prefills := usesPictures(names, config)
	if mode == VisionOff || !encodes && !prefills || !config.Layers.HasFirst() && mode != VisionOn {
		return nil, nil
	}
	totalBytes, _, err := planner.Total(config.MemoryBytes)
	if err != nil {
		return nil, err
	}
	log := cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("model", file.ModelName())
	options.Log = log
	sight, err := vision.Open(file, totalBytes, options)
	switch {
	case err != nil && mode == VisionOn:
		return nil, fmt.Errorf("--vision on: %w", err)
	case err != nil:
		log.Warn("the model takes no images: its mmproj file cannot be used", "error", err)
		return nil, nil
	case sight == nil:
		return nil, nil
	}
	bytes := sight.Memory(encodes, prefills).TotalBytes
	if isOptional := mode != VisionOn && len(names) > 1; isOptional {
		neededBytes, remedy := budgetToSee(file, sight, totalBytes, names, config), "--vision on"
		if neededBytes > totalBytes {
			remedy += fmt.Sprintf(" --memory %dMiB", round.Pieces(neededBytes, 1<<20))
		}
		if neededBytes > totalBytes || bytes > totalBytes/visionDivisor {
			log.Warn("the model takes no images, since they would take too much of the memory",
				"images_need", memory.FormatSize(bytes), "to_take_them", remedy)
			return nil, sight.Close()
		}
	}
	if config.GPU.Open != nil && prefills {
		log.Info("the model takes images; beside a GPU their memory stays set aside, and --vision off would free it",
			"memory", memory.FormatSize(bytes))
	} else {
		log.Info("the model takes images, which use their memory only while they come", "memory", memory.FormatSize(bytes))
	}
	return sight, nil
}

// budgetToSee returns a budget in which an engine on the CPU starts beside an image encoder: totalBytes, if that is enough.
func budgetToSee(file *gguf.File, sight *vision.Model, totalBytes int64, names []string, config engine.Config) int64 {
	pool, err := newPool(config)
	if err != nil || !HasEngine(names) || config.GPU.Open != nil {
		return totalBytes
	}
	config.MemoryBytes = totalBytes
	config.Pictures = engine.Pictures{
		Bytes: sight.Memory(usesPictures(names, config)).TotalBytes + pool.Bytes(), MostRows: sight.Processor.MostTileRows(),
	}
	if _, leastBytes, _ := engine.Plan(file, config); leastBytes > totalBytes { // Open reports any other error
		return totalBytes + (leastBytes-totalBytes)*3/2 // pictures take a part of what a budget grows by
	}
	return totalBytes
}

// usesPictures says what the named stages do with pictures. Of a split model's parts, only the first takes their rows.
func usesPictures(names []string, config engine.Config) (encodes, holdsRows bool) {
	return slices.Contains(names, encode.Name), slices.Contains(names, prefill.Name) && config.Layers.HasFirst()
}

// newPool returns the threads of an encoder beside the engines that config is for.
func newPool(config engine.Config) (*encoder.Pool, error) {
	return encoder.NewPool(config.ISA, cmp.Or(config.Threads, cores.Usable()), config.Turns)
}

// addSight gives an image encoder its threads, and its part of the engine's budget. Without one, it leaves out the stage encode.
func (l *language) addSight() (err error) {
	if l.sight == nil {
		left := slices.DeleteFunc(slices.Clone(l.stages), func(name string) bool { return name == encode.Name })
		if len(left) == 0 && len(l.stages) > 0 {
			return fmt.Errorf("the stage %s needs a model that embeds or reranks, or one with an mmproj file", encode.Name)
		}
		l.stages = left
		return nil
	}
	if l.sight.Pool, err = newPool(l.config); err != nil {
		return err
	}
	own := l.sight.Memory(usesPictures(l.stages, l.config))
	l.borrower.tuning, l.borrower.heapBytes, l.sight.Borrower = l.tuning, own.HeapBytes, &l.borrower
	l.config.Pictures = engine.Pictures{
		Bytes: own.TotalBytes + l.sight.Pool.Bytes(), MostRows: l.sight.Processor.MostTileRows(), Hold: l.sight.Hold,
	}
	return nil
}

// borrower implements vision.Borrower. The expert cache gets an idle image encoder's memory, so the Go heap must leave its part.
type borrower struct {
	engine    atomic.Pointer[engine.Engine] // nil unless one is loaded
	tuning    *tuning
	heapBytes int64
}

func (b *borrower) Recall(ctx context.Context) (err error) {
	if e := b.engine.Load(); e != nil {
		err = e.RecallLoan(ctx)
	}
	b.tuning.addHeap(b.heapBytes)
	return err
}

func (b *borrower) Lend() {
	b.tuning.addHeap(-b.heapBytes)
	if e := b.engine.Load(); e != nil {
		e.Lend()
	}
}
