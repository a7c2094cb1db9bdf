// Package layout says where the bits of each GGUF weight type lie. Packing, the plain kernels and the
// assembly generator all work from these descriptions, so a new type is one more entry in Types.
//
// A packed matrix is a run of tiles of TileRows rows. A tile holds its rows' blocks unchanged but
// interleaved: the unit (1, 2 or 4 bytes) at offset o of row r's block lies at o*TileRows + r*unit. One
// vector load then gives each lane the same columns of its own row.
package layout

import (
	"math"
	"slices"
)

// DeltaCols is the width of a strip of the delta rule's state.
const DeltaCols = 32

const (
	// TileRows is the number of rows that are interleaved.
	TileRows = 16
	// PieceCols is the number of activations that fill a 256-bit vector as bytes. Quantized blocks are whole pieces.
	PieceCols = 32
	// StepCols is the number of quantized columns in one 32-bit lane.
	StepCols = 4
	// LeastMagnitude stands in for the largest activation of an all-zero run, whose inverse is taken.
	LeastMagnitude = 1e-20
)

// What the assembly and its callers agree on.
const (
	// MaxTokens is the most that a routine multiplies at once.
	MaxTokens = 8
	// MaxCursors is the most places in a matrix that a routine reads in turn.
	MaxCursors = 4
	// PanelCols is the number of a tile's columns that are unpacked at once.
	PanelCols = 1024
	// PanelBytes holds those of any type.
	PanelBytes = PanelCols * TileRows * 9 / 4
)

// Float names the encoding of an unquantized type.
type Float int

// The unquantized encodings. Quantized is none of them.
const (
	Quantized Float = iota
	F32
	F16
	BF16
	E4M3 // a byte, so that a unit has two columns
)

const (
	// E4M3NaN is the one magnitude that is no number.
	E4M3NaN = 0x7f
	// E4M3Factor is how much larger an E4M3 is than a half with the same exponent and mantissa.
	E4M3Factor = 256
)

// Bits is a run of bits inside one unit of a block. It starts Shift bits after the start of Byte.
type Bits struct{ Byte, Shift, Width int }

// Field is an integer made of runs of bits, the least significant first.
type Field []Bits

// Width is the number of bits in the field.
func (f Field) Width() (width int) {
	for _, b := range f {
		width += b.Width
	}
	return width
}

// Array is whole units of four bytes, which are full of items of Width bits.
type Array struct{ First, Bytes, Width int }

// Type describes a weight type. A quantized weight is D*(scale-ScaleZero)*(quant-Zero) - DMin*min, where
// D and DMin are the block's half-precision factors, and scale and min belong to the weight's group.
// Offsets are in bytes, and 0 means that the type has no such field, except for D.
type Type struct {
	Name                  string
	ID                    uint32 // ggml's number
	BlockCols, BlockBytes int
	Float                 Float

	GroupCols   int                 // 16 or 32
	Quant       func(col int) Field // the next three columns must lie in the next three bytes
	Levels      []int8              // if set, the quant is the level at the index that Quant locates
	Codebook    *Codebook           // if set, there is no Quant
	Zero        int
	SignedQuant bool // quants are int8, which is a Zero of 128 with the top bit flipped

	D, DMin     int
	ExponentD   bool                // D is one byte e, and stands for 2^(e-128)
	Factor      func(col int) Field // if set, D is no unit of its own, but these bits
	GroupD      bool                // each group has a D: an E4M3 byte whose sign is ignored, and where 0x7f stands for 0
	DShift      int                 // D is divided by two to this power
	AddsMin     bool                // DMin has the other sign
	Scale, Min  func(col int) Field // nil stands for 1
	ScaleZero   int
	SignedScale bool
	OddScale    bool // the scale is twice its field, plus 1

	Short int // a 16-bit integer, which is a unit of its own
	// Transposed has its items in order in the file. Packing moves a unit's item i to place i/4 of byte i%4, which is
	// where the fields must look for it.
	Transposed Array
}

// HasMin reports whether the weights have an offset besides Zero. No type has both.
func (t *Type) HasMin() bool { return t.DMin != 0 }

// DCols is the number of columns that share a D, and so a floating-point step.
func (t *Type) DCols() int {
	if t.GroupD {
		return t.GroupCols
	}
	return t.BlockCols
}

// DFactor is what D is multiplied with.
func (t *Type) DFactor() float32 { return 1 / float32(int(1)<<t.DShift) }

// Unit returns the start and size of the interleaved unit that holds a block's byte.
func (t *Type) Unit(offset int) (start, size int) {
	for ; ; start += size {
		switch {
		case t.Float == F32:
			size = 4
		case t.ExponentD && start == t.D:
			size = 1
		case t.Float != Quantized || t.Factor == nil && start == t.D || start > 0 && (start == t.DMin || start == t.Short):
			size = 2
		default:
			size = 4
		}
		if offset < start+size {
			return start, size
		}
	}
}

// Run is a Bits as a 32-bit lane sees it: (unit >> Shift) & Mask. A negative Shift goes left.
type Run struct {
	Offset, Size int // of row 0's unit in the tile's block
	Shift        int
	Mask         uint32
}

// Runs returns the runs whose union is a field's value at a column, or nil if there is no such field.
func (t *Type) Runs(field func(col int) Field, col int) (runs []Run) {
	if field == nil {
		return nil
	}
	low := 0
	for _, b := range field(col) {
		start, size := t.Unit(b.Byte)
		runs = append(runs, Run{start * TileRows, size, (b.Byte-start)*8 + b.Shift - low, (1<<b.Width - 1) << low})
		low += b.Width
	}
	return runs
}

// ByteRuns returns the runs that fill a lane's four bytes with a field at col, and with the three that lie
// in the next bytes. For Quant, those are the columns of a step.
func (t *Type) ByteRuns(field func(col int) Field, col int) []Run {
	runs := t.Runs(field, col)
	for i := range runs {
		runs[i].Mask *= 0x01010101
	}
	return runs
}

// SideBySide returns the runs that give each of two or four fields its share of a lane, the first at the bottom.
func (t *Type) SideBySide(fields ...Field) (runs []Run) {
	for i, field := range fields {
		low := i * 32 / len(fields)
		for _, run := range t.Runs(func(int) Field { return field }, 0) {
			run.Shift, run.Mask = run.Shift-low, run.Mask<<low
			if same := slices.IndexFunc(runs, func(r Run) bool { return r.Offset == run.Offset && r.Shift == run.Shift }); same >= 0 {
				runs[same].Mask |= run.Mask
			} else {
				runs = append(runs, run)
			}
		}
	}
	return runs
}

// largest returns how far a quant can be from Zero.
func (t *Type) largest() int {
	switch {
	case t.Codebook != nil:
		return t.Zero
	case t.Levels != nil:
		return max(t.Zero, int(slices.Max(t.Levels))-t.Zero)
	}
	return max(t.Zero, 1<<t.Quant(0).Width()-1-t.Zero)
}

// Dot is the way in which an instruction set multiplies quants with activations. All are exact.
type Dot int

const (
	// Quads adds four byte products to a 32-bit sum, as VNNI does.
	Quads Dot = iota
	// Pairs adds two byte products to a 16-bit sum. The sum may wrap, as long as it fits when it is widened.
	Pairs
	// Words widens both sides to 16 bits, for signed quants, which are too large for Pairs.
	Words
	// SignedQuads is Quads with a sign on both sides, as on arm64.
	SignedQuads
)

// Input describes the record that holds the quantized activations for one block: its pieces, a float32
// scale, and each group's sum if the type has mins.
//
// A piece is its quants, and for each integer sum the value that it starts from, which cancels the
// type's Zero. There are no starts if Zero is 0, or if signed quants are multiplied as they are.
type Input struct {
	Dot                Dot
	SumCols            int // that one sum takes before it is scaled: a group, unless that could overflow
	Starts, PieceBytes int // Starts is an offset in a piece, or 0 if there are none
	Scale, Sums, Bytes int // two offsets, and the record's size
	SumBytes           int // 4 for a float32, and 2 for an int16 where two groups' mins are multiplied at once
}

// Input returns the form in which this type wants its activations from an instruction set that prefers dot.
func (t *Type) Input(dot Dot) Input {
	in := Input{Dot: dot, SumCols: t.GroupCols, PieceBytes: PieceCols}
	for dot == Pairs && !t.SignedQuant && in.SumCols/2*127*t.largest() > math.MaxInt16 {
		in.SumCols /= 2
	}
	isSigned := t.SignedQuant || t.Codebook != nil && t.Codebook.Signs != nil
	switch {
	case t.SignedQuant && dot == Pairs:
		in.Dot, in.PieceBytes = Words, 2*PieceCols
	case t.Zero != 0 && (!isSigned || dot != SignedQuads):
		in.Starts, in.PieceBytes = PieceCols, PieceCols+4*PieceCols/in.SumCols
	}
	switch {
	case t.Min != nil && dot != SignedQuads:
		in.SumBytes = 2
	case t.HasMin():
		in.SumBytes = 4
	}
	in.Scale = in.Piece(t.BlockCols)
	in.Sums = in.Scale + 4
	in.Bytes = in.Sums + in.SumBytes*t.BlockCols/t.GroupCols
	return in
}

// Piece returns the offset of the piece that holds a column of the block.
func (in Input) Piece(col int) int { return col / PieceCols * in.PieceBytes }
