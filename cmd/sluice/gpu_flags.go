package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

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
	flags           *pflag.FlagSet
	device, backend *choice
	which           string
	maxFetch        int
	ratio           fraction
	slots           countOrShare
}

func (f *gpuFlags) register(flags *pflag.FlagSet) {
	f.flags, f.device, f.backend, f.ratio = flags, newChoice(deviceCPU, deviceCUDA), newChoice(moe.Names()...), planner.DefaultVRAMRatio
	flags.Var(checked{f.device, f.check}, "device", "where the model runs; cuda needs a build with the tag cuda")
	flags.StringVar(&f.which, "gpu", "", "the GPU's `index` or UUID (default: the first)")
	flags.Var(f.backend, "moe-backend", "experts that VRAM lacks are copied there (offload), or some of them are (hybrid), or the CPU computes all experts")
	flags.Var(count{&f.maxFetch, maxExpertCount}, "hybrid-max-fetch", "most experts that hybrid copies for one layer of a decode step (default: no limit)")
	flags.Var(&f.ratio, "vram-ratio", "share of the free VRAM to use")
	flags.Var(&f.slots, "vram-experts", "experts in VRAM, such as 1500, or a share of them all, such as 40% (default: what the VRAM leaves)")
}

func (f *gpuFlags) check() error {
	if f.device.value == deviceCUDA {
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
	if f.device.value != deviceCUDA {
		return planner.GPUOptions{}
	}
	options := planner.GPUOptions{
		Open:    func() (device.Card, error) { return cuda.Open(f.which, experts.Readers()) },
		Backend: f.backend.value, VRAMRatio: float64(f.ratio), Slots: f.slots.count, SlotShare: f.slots.share,
	}
	if f.flags.Changed("hybrid-max-fetch") {
		options.MaxFetch = &f.maxFetch
	}
	return options
}

// fraction is a flag that takes a number above 0 and up to 1.
type fraction float64

func (f *fraction) String() string { return strconv.FormatFloat(float64(*f), 'g', -1, 64) }
func (f *fraction) Type() string   { return "float" }

func (f *fraction) Set(text string) error {
	value, err := strconv.ParseFloat(text, 64)
	if *f = fraction(value); err != nil || !(value > 0 && value <= 1) {
		return errors.New("use a number above 0 and at most 1, such as 0.9")
	}
	return nil
}

// countOrShare is a flag that takes a number of experts or a percentage.
type countOrShare struct {
	cacheSize
	count int
}

func (s *countOrShare) Type() string { return "count" }

func (s *countOrShare) Set(text string) (err error) {
	if *s = (countOrShare{cacheSize: cacheSize{text: text}}); text == "" || strings.EqualFold(text, "auto") || strings.HasSuffix(text, "%") {
		return s.cacheSize.Set(text)
	}
	if s.count, err = strconv.Atoi(text); err != nil || s.count < 1 || s.count > maxExpertCount {
		return fmt.Errorf("use a count from 1 to %d, or a share such as 40%%", maxExpertCount)
	}
	return nil
}
