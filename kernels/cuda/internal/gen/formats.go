package main

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// describeFormats restates layout.Types in the terms of weights.cuh.
func describeFormats() ([]byte, error) {
	out := bytes.NewBufferString(header + "#pragma once\n\n#include \"weights.cuh\"\n")
	codebooks := describeCodebooks(out)
	each := "\n#define EACH_FORMAT(DO)"
	for _, t := range layout.Types() {
		kind := "floats"
		if t.Float == layout.Quantized {
			kind = "quantized"
			if err := describeFormat(out, &t, codebooks); err != nil {
				return nil, fmt.Errorf("%s: %w", t.Name, err)
			}
		}
		each += fmt.Sprintf(" \\\n  DO(%s, %s)", kind, t.Name)
	}
	out.WriteString(each + "\n")
	return out.Bytes(), nil
}

// describeCodebooks writes each codebook once, with four columns in a number. It returns their names by their bytes.
func describeCodebooks(out *bytes.Buffer) map[string]string {
	const lineBytes = 48
	names := map[string]string{}
	for _, t := range layout.Types() {
		if t.Codebook == nil || names[string(t.Codebook.Entries)] != "" {
			continue
		}
		names[string(t.Codebook.Entries)] = "codebook" + t.Name
		fmt.Fprintf(out, "\n__device__ const uint32_t codebook%s[] = {", t.Name)
		for line := range slices.Chunk(t.Codebook.Entries, lineBytes) {
			out.WriteString("\n ")
			for step := range slices.Chunk(line, layout.StepCols) {
				fmt.Fprintf(out, " %#08x,", binary.LittleEndian.Uint32(step))
			}
		}
		out.WriteString("\n};\n")
	}
	return names
}

func describeFormat(out *bytes.Buffer, t *layout.Type, codebooks map[string]string) error {
	zero, book := t.Zero, cmp.Or(t.Codebook, &layout.Codebook{})
	if t.SignedQuant || book.Signs != nil {
		zero = 0 // dp4a takes signed bytes as they are
	}
	var levels [2]table
	for i, level := range t.Levels {
		levels[i/8].set(i%8, int(level))
	}
	fmt.Fprintf(out, "\nstruct %s {\n", t.Name)
	fmt.Fprintf(out, "  static constexpr int blockCols = %d, blockBytes = %d, groupCols = %d, zero = %d, "+
		"d = %d, dMin = %d, dShift = %d, scaleZero = %d;\n",
		t.BlockCols, t.BlockBytes, t.GroupCols, zero, t.D, t.DMin, t.DShift, t.ScaleZero)
	fmt.Fprintf(out, "  static constexpr bool exponentD = %t, groupD = %t, addsMin = %t, signedScale = %t, oddScale = %t;\n",
		t.ExponentD, t.GroupD, t.AddsMin, t.SignedScale, t.OddScale)
	fmt.Fprintf(out, "  static constexpr uint64_t lowLevels = %#x, highLevels = %#x;\n", levels[0], levels[1])
	if t.Codebook != nil {
		fmt.Fprintf(out, "  static constexpr int entryCols = %d;\n  static constexpr bool impliesSign = %t;\n", book.Cols, book.ImpliesSign())
		fmt.Fprintf(out, "  static DEVICE uint32_t entry(uint32_t step) { return %s[step]; }\n", codebooks[string(book.Entries)])
	}
	for _, field := range []struct {
		name     string
		locate   func(col int) layout.Field
		stepCols int
	}{
		{"Quant", t.Quant, layout.StepCols}, {"Scale", t.Scale, t.GroupCols}, {"Min", t.Min, t.GroupCols},
		{"Factor", t.Factor, min(t.DCols(), layout.PieceCols)},
		{"Index", book.Index, book.Cols}, {"Signs", book.Signs, layout.SignCols}, {"Lowered", book.Lowered, book.Cols},
	} {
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
	highMask                                            uint32
}

func (r *run) at(piece, step int) layout.Run {
	return layout.Run{
		Offset: (r.starts.at(piece) + r.stepStarts.at(step)) * layout.TileRows, Size: r.size,
		Shift: (r.rotations.at(piece) + r.stepRotations.at(step)) & 31, Mask: uint32(r.masks.at(piece)) | r.highMask,
	}
}

// describeField splits the place of each run into what depends on the piece, which differs between threads,
// and what depends on the step, which the compiler knows. A piece that lacks a run has a mask of 0.
func describeField(t *layout.Type, locate func(col int) layout.Field, stepCols int) (described []string, err error) {
	if locate == nil {
		return nil, nil
	}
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
				r.highMask = want.Mask &^ 0xff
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
		described = append(described, fmt.Sprintf("Run<%d, %#x, %#x, %#x, %#x, %#x, %#x>",
			r.size, r.starts, r.rotations, r.masks, r.stepStarts, r.stepRotations, r.highMask))
	}
	return described, nil
}
