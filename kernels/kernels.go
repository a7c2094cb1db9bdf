// Package kernels is Sluice's arithmetic on the CPU: assembly, and a plain Go twin of each routine.
//
// Every result is defined by one order of operations, which does not depend on the instruction set or
// on what else is computed in the same call. Each vector lane is one output, and sums its row's blocks
// from left to right: exact integers inside a block, and one floating-point step per block. So one
// token and many tokens get the same bits, and the twins match the assembly exactly.
//
// Sizes that do not fit together are a programmer's mistake, and panic before any assembly runs.
package kernels

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/kernels/internal/layout"
)

//go:generate go run ./internal/gen

// ISA is an instruction set that the kernels can use.
type ISA string

// The instruction sets, slowest first.
const (
	Plain      ISA = "plain"
	AVX2       ISA = "avx2"
	AVXVNNI    ISA = "avxvnni"
	AVX512VNNI ISA = "avx512vnni"
	NEON       ISA = "neon" // with the dot product extension
)

// Supported lists the instruction sets of this processor, slowest first.
func Supported() []ISA { return append([]ISA{Plain}, vectorISAs()...) }

// ChooseISA returns the named instruction set, or the fastest for "" and "auto".
func ChooseISA(name string) (ISA, error) {
	supported := Supported()
	if name == "" || name == "auto" {
		return supported[len(supported)-1], nil
	}
	if isa := ISA(strings.ToLower(name)); slices.Contains(supported, isa) {
		return isa, nil
	}
	return "", fmt.Errorf("this processor has no instruction set %q; choose auto or one of %v", name, supported)
}

// Core runs kernels for one thread, and owns their scratch memory.
type Core struct {
	// These come first: Go puts an object this large on a page boundary, which aligns them.
	panel     [layout.PanelBytes]byte
	attention attentionScratch
	call      call

	isa      ISA
	routines []routines     // by Format.index; nil for Plain
	inputs   []layout.Input // by Format.index
	delta    deltaRoutines
	tuners   [2]readTuner // for one token, and for a few
}

// NewCore returns a Core for one of the Supported instruction sets.
func NewCore(isa ISA) *Core {
	if !slices.Contains(Supported(), isa) {
		panic("kernels: unsupported instruction set " + isa)
	}
	c := &Core{isa: isa, routines: assembly(isa), inputs: inputsOf(isa), delta: deltaAssembly(isa)}
	c.attention.init(isa)
	return c
}

func require(holds bool, what string) {
	if !holds {
		panic("kernels: " + what)
	}
}
