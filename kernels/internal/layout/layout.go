// Package layout says where the bits of each GGUF weight type lie. Packing, the plain kernels and the
// assembly generator all work from these descriptions, so a new type is one more entry in Types.
//
// A packed matrix is a run of tiles of TileRows rows. A tile holds its rows' blocks unchanged but
// interleaved: the unit (2 or 4 bytes) at offset o of row r's block lies at o*TileRows + r*unit. One
// vector load then gives each lane the same columns of its own row.
package layout

const (
	// TileRows is the number of rows that are interleaved.
	TileRows = 16
	// InputCols is the number of activations that share one scale.
	InputCols = 32
	// StepCols is the number of quantized columns in one 32-bit lane.
	StepCols = 4
	// LeastMagnitude stands in for the largest activation of an all-zero run, whose inverse is taken.
	LeastMagnitude = 1e-20
)

// Float names the encoding of an unquantized type.
type Float int

// The unquantized encodings. Quantized is none of them.
const (
	Quantized Float = iota
	F32
	F16
	BF16
)

// Bits is a run of bits inside one byte of a block.
type Bits struct{ Byte, Shift, Width int }

// Field is an integer made of runs of bits, the least significant first.
type Field []Bits

// Type describes a weight type. A quantized weight is D*scale*(quant-Zero) - DMin*min, where D and DMin
// are the block's half-precision factors, and scale and min belong to the weight's group.
type Type struct {
	Name                  string
	ID                    uint32 // ggml's number
	BlockCols, BlockBytes int
	Float                 Float

	GroupCols   int
	Quant       func(col int) Field // the next three columns must lie in the next three bytes
	Zero        int
	SignedQuant bool                  // quants are int8, which is a Zero of 128 with the top bit flipped
	D, DMin     int                   // byte offsets; DMin counts only with Min
	Scale, Min  func(group int) Field // nil where the type has none
	SignedScale bool
}

// Types lists the weight types that the kernels compute with.
func Types() []Type {
	return []Type{
		{Name: "F32", ID: 0, BlockCols: 8, BlockBytes: 32, Float: F32},
		{Name: "F16", ID: 1, BlockCols: 8, BlockBytes: 16, Float: F16},
		{Name: "BF16", ID: 30, BlockCols: 8, BlockBytes: 16, Float: BF16},
		{
			Name: "Q8_0", ID: 8, BlockCols: 32, BlockBytes: 34, GroupCols: 32, Zero: 128, SignedQuant: true,
			Quant: func(c int) Field { return Field{{2 + c, 0, 8}} },
		},
		{
			Name: "Q4_0", ID: 2, BlockCols: 32, BlockBytes: 18, GroupCols: 32, Zero: 8,
			Quant: func(c int) Field { return Field{{2 + c%16, c / 16 * 4, 4}} },
		},
		{
			Name: "Q4_K", ID: 12, BlockCols: 256, BlockBytes: 144, GroupCols: 32, DMin: 2,
			Quant: func(c int) Field { return Field{{16 + c/64*32 + c%32, c / 32 % 2 * 4, 4}} },
			Scale: func(g int) Field { return sixBits(g, 4, 0) },
			Min:   func(g int) Field { return sixBits(g, 8, 4) },
		},
		{
			Name: "Q6_K", ID: 14, BlockCols: 256, BlockBytes: 210, GroupCols: 16, Zero: 32, D: 208, SignedScale: true,
			Quant: func(c int) Field {
				return Field{{c/128*64 + c%64, c / 64 % 2 * 4, 4}, {128 + c/128*32 + c%32, c / 32 % 4 * 2, 2}}
			},
			Scale: func(g int) Field { return Field{{192 + g, 0, 8}} },
		},
	}
}

// sixBits locates a K-quant's scale or min. The first four have a byte each, from first on. The others
// take a nibble of bytes 12 to 15 and the spare top bits of the first four.
func sixBits(group, first, nibbleShift int) Field {
	if group < 4 {
		return Field{{first + group, 0, 6}}
	}
	return Field{{8 + group, nibbleShift, 4}, {first + group - 4, 6, 2}}
}

// Unit returns the start and size of the interleaved unit that holds a block's byte.
func (t *Type) Unit(offset int) (start, size int) {
	for {
		size = 4
		if t.Float == F16 || t.Float == BF16 || t.Float == Quantized && (start == t.D || t.Min != nil && start == t.DMin) {
			size = 2
		}
		if offset < start+size {
			return start, size
		}
		start += size
	}
}

// Run is a Bits as a 32-bit lane sees it: (lane >> Shift) & Mask. A negative Shift goes left.
type Run struct {
	Offset int // of row 0's lane in the tile's block
	Shift  int
	Mask   uint32
}

// Runs turns a field into the runs whose union is its value.
func (t *Type) Runs(f Field) []Run {
	runs := make([]Run, len(f))
	low := 0
	for i, b := range f {
		start, _ := t.Unit(b.Byte)
		runs[i] = Run{start * TileRows, (b.Byte-start)*8 + b.Shift - low, (1<<b.Width - 1) << low}
		low += b.Width
	}
	return runs
}

// StepRuns returns the runs that put the quants of StepCols columns, from col on, in a lane's four bytes.
func (t *Type) StepRuns(col int) []Run {
	runs := t.Runs(t.Quant(col))
	for i := range runs {
		runs[i].Mask *= 0x01010101
	}
	return runs
}

// Dot is the way in which an instruction set multiplies quants with activations. All are exact.
type Dot int

const (
	// Quads adds four byte products to a 32-bit sum, as VNNI does.
	Quads Dot = iota
	// Pairs adds two byte products to a 16-bit sum. The sum may wrap, since a group's total fits.
	Pairs
	// Words widens both sides to 16 bits, for quants too large for Pairs.
	Words
)

// Input describes the record that holds InputCols quantized activations: the quants, a float32 scale,
// and four bytes for each group. Those hold the group's sum as a float32 if the type has mins, and
// otherwise the value that the integer sum starts from, which cancels the type's Zero.
type Input struct {
	Dot                Dot
	Scale, Sums, Bytes int // two offsets, and the record's size
}

// Input returns the form in which this type wants its activations.
func (t *Type) Input(hasQuads bool) Input {
	if !hasQuads && t.SignedQuant {
		return Input{Dot: Words, Scale: 2 * InputCols, Bytes: 2*InputCols + 4}
	}
	in := Input{Pairs, InputCols, InputCols + 4, InputCols + 4 + 4*InputCols/t.GroupCols}
	if hasQuads {
		in.Dot = Quads
	}
	return in
}
