package main

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// describeFormats restates layout.Types in the terms of weights.cuh.
func describeFormats() ([]byte, error) {
	out := bytes.NewBufferString(header + "#pragma once\n\n#include \"weights.cuh\"\n")
	each := "\n#define EACH_FORMAT(DO)"
	for _, t := range layout.Types() {
		if t.Codebook != nil || t.ID >= 40 {
			continue
		}
		kind := "floats"
		if t.Float == layout.Quantized {
			kind = "quantized"
			if err := describeFormat(out, &t); err != nil {
				return nil, fmt.Errorf("%s: %w", t.Name, err)
			}
		}
		each += fmt.Sprintf(" \\\n  DO(%s, %s)", kind, t.Name)
	}
	out.WriteString(each + "\n")
	return out.Bytes(), nil
}

func describeFormat(out *bytes.Buffer, t *layout.Type) error {
	zero := t.Zero
	if t.SignedQuant {
		zero = 0 // dp4a takes signed bytes as they are
	}
	var levels [2]table
	for i, level := range t.Levels {
		levels[i/8].set(i%8, int(level))
	}
	fmt.Fprintf(out, "\nstruct %s {\n", t.Name)
	fmt.Fprintf(out, "  static constexpr int blockCols = %d, blockBytes = %d, groupCols = %d, zero = %d, "+
		"d = %d, dMin = %d, scaleZero = %d;\n",
		t.BlockCols, t.BlockBytes, t.GroupCols, zero, t.D, t.DMin, t.ScaleZero)
	fmt.Fprintf(out, "  static constexpr bool exponentD = %t, addsMin = %t, signedScale = %t;\n",
		t.ExponentD, t.AddsMin, t.SignedScale)
	fmt.Fprintf(out, "  static constexpr uint64_t lowLevels = %#x, highLevels = %#x;\n", levels[0], levels[1])
	for _, field := range []struct {
		name     string
		locate   func(col int) layout.Field
		stepCols int
	}{{"Quant", t.Quant, layout.StepCols}, {"Scale", t.Scale, t.GroupCols}, {"Min", t.Min, t.GroupCols}} {
		runs, err := describeField(t, field.locate, field.stepCols)
		if err != nil {
			return fmt.Errorf("%s: %w", field.name, err)
		}
		fmt.Fprintf(out, "  using %s = Field<%s>;\n", field.name, strings.Join(runs, ", "))
	}
	out.WriteString("};\n")
	return nil
}

// table is eight bytes in one constant.
type table uint64

func (t *table) set(i, value int) { *t |= table(uint8(value)) << (8 * i) }
func (t table) at(i int) int      { return int(uint8(t >> (8 * i))) }

// run is a Run of weights.cuh.
type run struct {
	size                                                int
	starts, rotations, masks, stepStarts, stepRotations table
}

func (r *run) at(piece, step int) layout.Run {
	return layout.Run{
		Offset: (r.starts.at(piece) + r.stepStarts.at(step)) * layout.TileRows, Size: r.size,
		Shift: (r.rotations.at(piece) + r.stepRotations.at(step)) & 31, Mask: uint32(r.masks.at(piece)),
	}
}

// describeField splits the place of each run into what depends on the piece, which differs between threads,
// and what depends on the step, which the compiler knows. A piece that lacks a run has a mask of 0.
func describeField(t *layout.Type, locate func(col int) layout.Field, stepCols int) (described []string, err error) {
	runs := make([]run, len(t.Runs(locate, t.BlockCols-stepCols)))
	for col := 0; col < t.BlockCols; col += stepCols {
		piece, step := col/layout.PieceCols, col%layout.PieceCols/stepCols
		for i, want := range t.Runs(locate, col) {
			r := &runs[i]
			want.Shift &= 31
			if step == 0 {
				r.size = max(r.size, want.Size)
				r.starts.set(piece, want.Offset/layout.TileRows)
				r.rotations.set(piece, want.Shift)
				r.masks.set(piece, int(want.Mask))
			} else if isFirstPiece := r.masks&(1<<(8*piece)-1) == 0; isFirstPiece {
				r.stepStarts.set(step, want.Offset/layout.TileRows-r.starts.at(piece))
				r.stepRotations.set(step, (want.Shift-r.rotations.at(piece))&31)
			}
			if r.at(piece, step) != want {
				return nil, fmt.Errorf("column %d does not lie like those of the other pieces", col)
			}
		}
	}
	for _, r := range runs {
		described = append(described, fmt.Sprintf("Run<%d, %#x, %#x, %#x, %#x, %#x>",
			r.size, r.starts, r.rotations, r.masks, r.stepStarts, r.stepRotations))
	}
	return described, nil
}
