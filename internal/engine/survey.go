package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/hardware"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/engine/planner"
)

// This file is for an engine that is yet to be given its layers. It needs only the file's header.

// withWhole calls use with the whole model, and its GPU or nil.
func withWhole(file *gguf.File, config Config, use func(*model.Model, planner.Settings, device.Card) error) error {
	if err := config.validate(); err != nil {
		return err
	}
	config.Layers = model.Selection{}
	m, settings, err := describe(file, config)
	if err != nil {
		return err
	}
	card, err := settings.GPU.OpenCard(m)
	if err != nil {
		return err
	}
	err = use(m, settings, card)
	if card != nil {
		err = errors.Join(err, card.Close())
	}
	return err
}

// Survey plans parts of the model as Open would, with one config for the first part and one for any other. For a part that begins
// with each model.Block, it returns the furthest end that has each fit. Ends count blocks.
func Survey(file *gguf.File, leader, follower Config) (ends map[planner.Fit][]int, err error) {
	err = withWhole(file, leader, func(whole *model.Model, _ planner.Settings, card device.Card) (failure error) {
		blocks := whole.Blocks()
		fitOf := func(first, end int) planner.Fit {
			part := leader
			if first > 0 {
				part = follower
			}
			part.Layers = model.Assigned(model.Range{First: blocks[first].First, End: blocks[end-1].End})
			fit, err := planFit(file, part, card)
			failure = cmp.Or(failure, err)
			return fit
		}
		ends = map[planner.Fit][]int{}
		for fit := planner.Starts; fit <= planner.Holds; fit++ {
			ends[fit] = furthestEnds(len(blocks), func(first, end int) bool {
				return (fit == planner.Starts || end <= ends[fit-1][first]) && fitOf(first, end) >= fit
			})
		}
		return failure
	})
	return ends, err
}

// planFit returns zero, and no error, if the memory is too little to start.
func planFit(file *gguf.File, config Config, card device.Card) (planner.Fit, error) {
	m, settings, err := describe(file, config)
	if err != nil {
		return 0, err
	}
	budget, err := planner.Plan(m, settings, card)
	_, lacksRAM := errors.AsType[*planner.TooLittleMemoryError](err)
	_, lacksVRAM := errors.AsType[*planner.TooLittleVRAMError](err)
	switch {
	case lacksRAM || lacksVRAM:
		return 0, nil
	case err != nil:
		return 0, err
	}
	return budget.Fit(m, settings), nil
}

// furthestEnds returns, for each first block, the furthest end that fits. Each search begins where the last ended.
func furthestEnds(blocks int, fits func(first, end int) bool) (ends []int) {
	end := 0
	for first := range blocks {
		end = max(end, first)
		for end > first && !fits(first, end) {
			end--
		}
		for end < blocks && fits(first, end+1) {
			end++
		}
		ends = append(ends, end)
	}
	return ends
}

// MeasureSpeed computes for about half a second, and returns how many bytes of weights an engine would compute with in a second.
// Meanwhile it takes up to a quarter of the memory.
func MeasureSpeed(ctx context.Context, file *gguf.File, config Config) (bytesPerSecond int64, err error) {
	err = withWhole(file, config, func(m *model.Model, settings planner.Settings, card device.Card) error {
		roomBytes, _, err := planner.Total(config.MemoryBytes)
		if err == nil && card != nil {
			roomBytes, err = card.FreeBytes()
		}
		if err != nil {
			return err
		}
		var modelBytes int64
		for _, block := range m.Blocks() {
			modelBytes += block.Bytes
		}
		bytesPerSecond, err = hardware.MeasureSpeed(ctx, m.TypicalMatrix(), min(modelBytes, roomBytes/4), card, config.ISA, settings.Threads)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("cannot measure the speed: %w", err)
	}
	return bytesPerSecond, nil
}
