package main

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/spf13/pflag"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cuda"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/moe"
	"github.com/sluice/sluice/internal/engine/planner"
)

const (
	deviceCPU, deviceCUDA = "cpu", "cuda"
	maxExpertCount        = 1 << 20
)

// gpuFlags choose the device, and tune a GPU.
type gpuFlags struct {
	flags                  *pflag.FlagSet
	device, backend, which string
	maxFetch               int
	ratio                  float64
	slots                  expertAmount
}

func (f *gpuFlags) register(flags *pflag.FlagSet) {
	defer gpuGroup.open(flags)()
	f.flags = flags
	flags.Var(checked{choice(&f.device, deviceCPU, deviceCUDA), f.check}, "device", "where the model runs; cuda needs a CUDA build")
	flags.StringVar(&f.which, "gpu", "", "the GPU's `index` or UUID (default: the first)")
	flags.Var(choice(&f.backend, moe.Names()...), "moe-backend",
		"offload copies missing experts to the GPU, hybrid computes some on the CPU instead, cpu computes all there")
	flags.Var(count(&f.maxFetch, maxExpertCount), "hybrid-max-fetch",
		"max experts that hybrid copies to the GPU per layer and decode step (default: no limit)")
	flags.Var(newValue("float", &f.ratio, planner.DefaultVRAMRatio, parseFraction), "vram-ratio", "fraction of the free VRAM to use")
	flags.Var(amountOrShare("count", &f.slots, parseExpertCount), "vram-experts",
		"experts to keep in VRAM, such as 1500 or 40% (default: as many as fit)")
}

func (f *gpuFlags) check() error {
	if f.device == deviceCUDA {
		return errors.Join(cuda.Built(), f.options().Validate())
	}
	for _, name := range []string{"gpu", "moe-backend", "hybrid-max-fetch", "vram-ratio", "vram-experts"} {
		if f.flags.Changed(name) {
			return fmt.Errorf("--%s needs --device cuda", name)
		}
	}
	return nil
}

func (f *gpuFlags) options() planner.GPUOptions {
	if f.device != deviceCUDA {
		return planner.GPUOptions{}
	}
	options := planner.GPUOptions{
		Open:    func() (device.Card, error) { return cuda.Open(f.which, experts.Readers()) },
		Backend: f.backend, VRAMRatio: f.ratio, Slots: int(f.slots.absolute), SlotShare: f.slots.share,
	}
	if f.flags.Changed("hybrid-max-fetch") {
		options.MaxFetch = &f.maxFetch
	}
	return options
}

func parseFraction(text string) (float64, error) {
	value, err := strconv.ParseFloat(text, 64)
	if err != nil || !(value > 0 && value <= 1) {
		return 0, errors.New("use a number above 0 and at most 1, such as 0.9")
	}
	return value, nil
}

func parseExpertCount(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < 1 || n > maxExpertCount {
		return 0, fmt.Errorf("use a count from 1 to %d, or a share such as 40%%", maxExpertCount)
	}
	return n, nil
}
