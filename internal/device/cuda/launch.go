//go:build cuda

package cuda

import (
	"cmp"

	"github.com/sluice/sluice/internal/device/cuda/driver"
	"github.com/sluice/sluice/internal/round"
	"github.com/sluice/sluice/kernels"
	compiled "github.com/sluice/sluice/kernels/cuda"
)

type kernel struct {
	*driver.Kernel
	threads int // in a block
}

type formatKernels struct {
	few, many, embed kernel
	isQuantized      bool
	scaleCols        int // of activations that share a scale
}

type kernelSet struct {
	formats map[string]*formatKernels // by the weight type's name

	runChain *driver.Kernel

	activate, route, copyRows, softcap                  kernel
	storeKV, attendSpan, mergeSpans, scorePage, mixTile kernel
	convolve, normalize, deltaFactors, deltaRule        kernel
	keyDeltaFactors, keyDeltaRule, stepSizes, scan      kernel
	combine, dotRuns, attendToRuns, clip, center        kernel
	convolveRing, pool                                  kernel
	storeEntries, scoreBlocks, chooseBlocks, gatherSeen kernel
}

// loadKernels finds them all at once, so that a missing one is named at the start, and their code is in VRAM
// before the rest of it is divided.
func loadKernels(context *driver.Context) (kernelSet, error) {
	module, err := context.LoadModule(compiled.PTX())
	if err != nil {
		return kernelSet{}, err
	}
	sized := func(name string, threads int) kernel {
		found, missing := module.Kernel(name)
		err = cmp.Or(err, missing)
		return kernel{found, threads}
	}
	find := func(name string) kernel { return sized(name, blockThreads) }
	set := kernelSet{
		formats:  map[string]*formatKernels{},
		runChain: find("runChain").Kernel,
		activate: find("activate"), route: find("route"), copyRows: find("copyRows"), softcap: find("softcap"),
		storeKV: find("storeKV"), attendSpan: sized("attendSpan", spanThreads), mergeSpans: find("mergeSpans"),
		scorePage: sized("scorePage", spanThreads), mixTile: sized("mixTile", spanThreads),
		convolve: find("convolve"), normalize: find("normalize"), deltaFactors: find("deltaFactors"),
		deltaRule:       sized("deltaRule", kernels.DeltaCols),
		keyDeltaFactors: find("keyDeltaFactors"), keyDeltaRule: sized("keyDeltaRule", kernels.DeltaCols),
		stepSizes: find("stepSizes"), scan: sized("scan", kernels.DeltaCols),
		combine: find("combine"), dotRuns: find("dotRuns"), attendToRuns: find("attendToRuns"), clip: find("clip"), center: find("center"),
		convolveRing: find("convolveRing"), pool: find("pool"),
		storeEntries: find("storeEntries"), scoreBlocks: find("scoreBlocks"), chooseBlocks: sized("chooseBlocks", choiceThreads),
		gatherSeen: find("gatherSeen"),
	}
	f32, _ := kernels.FormatOf(0)
	for _, format := range kernels.Formats() {
		name := format.String()
		set.formats[name] = &formatKernels{
			few: find("multiplyFew" + name), many: find("multiplyMany" + name), embed: find("embed" + name),
			isQuantized: !format.SameInput(f32), scaleCols: format.InputCols(),
		}
	}
	return set, err
}

// launch does nothing after a failure, when the tables that args point to may be missing.
func launch[Args any](d *Device, k kernel, grid driver.Dim, args *Args) {
	d.flush()
	d.stream.Launch(k.Kernel, driver.Shape{Grid: grid, Block: driver.Dim{X: k.threads}}, driver.BytesOf(args))
}

// overRows is the grid of a kernel whose threads have four columns each.
func overRows(rows, cols int) driver.Dim {
	return driver.Dim{X: rows, Y: round.Pieces(cols, 4*blockThreads)}
}

// overChannels is the grid of a kernel whose threads have one column each, of a row or of a sequence.
func overChannels(count, cols int) driver.Dim {
	return driver.Dim{X: count, Y: round.Pieces(cols, blockThreads)}
}
