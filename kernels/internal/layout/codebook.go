package layout

import "embed"

const (
	// SignCols is the number of columns whose signs lie together.
	SignCols = 8
	// StagedBytes is the scratch memory that the assembly needs for each piece of a block.
	StagedBytes = 7 * 4 * TileRows
)

// Codebook is how a type finds its quants by looking them up, several columns at a time. Each function takes the
// first column of an entry.
type Codebook struct {
	Cols    int    // in an entry: 4 or 8
	Entries []byte // a byte for each column of each entry
	Index   func(col int) Field

	// A codebook has one of these two.

	// Signs has a bit for each of SignCols columns. The quant is Zero plus the entry's byte, or Zero minus it if the
	// bit is set. Where the field has only seven bits, the eighth makes the number of set bits even.
	Signs func(col int) Field
	// Lowered is one bit. The quant is the entry's byte, less 2 if the bit is set.
	Lowered func(col int) Field
}

// ImpliesSign reports whether the last of SignCols signs follows from the others.
func (c *Codebook) ImpliesSign() bool { return c.Signs != nil && c.Signs(0).Width() < SignCols }

// The files are written by kernels/testdata/generate.py.
//
//go:embed codebooks/*.bin
var codebooks embed.FS

func entries(name string) []byte {
	data, err := codebooks.ReadFile("codebooks/" + name + ".bin")
	if err != nil {
		panic(err)
	}
	return data
}

// codebookTypes are the types of one to three bits that ggml calls i-quants.
func codebookTypes() []Type {
	iq1 := entries("IQ1_S")
	return []Type{
		{
			Name: "IQ3_S", ID: 21, BlockCols: 256, BlockBytes: 110, GroupCols: 32, Zero: 15, OddScale: true,
			Scale: func(c int) Field { return Field{nibbles(106, 1, c/32)} }, Transposed: Array{66, 8, 1},
			Codebook: &Codebook{
				Cols: 4, Entries: entries("IQ3_S"),
				Index: func(c int) Field { return Field{{2 + c/4, 0, 8}, bits(66, 4, 1, c/4)} },
				Signs: func(c int) Field { return Field{{74 + c/8, 0, 8}} },
			},
		},
		{
			Name: "IQ3_XXS", ID: 18, BlockCols: 256, BlockBytes: 98, GroupCols: 32, Zero: 62, OddScale: true, DShift: 2,
			Scale: func(c int) Field { return Field{{66 + c/32*4, 28, 4}} },
			Codebook: &Codebook{
				Cols: 4, Entries: entries("IQ3_XXS"),
				Index: func(c int) Field { return Field{{2 + c/4, 0, 8}} },
				Signs: func(c int) Field { return Field{{66 + c/32*4, c / 8 % 4 * 7, 7}} },
			},
		},
		{
			Name: "IQ2_S", ID: 22, BlockCols: 256, BlockBytes: 82, GroupCols: 16, Zero: 43, OddScale: true, DShift: 3,
			Scale: func(c int) Field { return Field{nibbles(74, 1, c/16)} }, Transposed: Array{66, 8, 2},
			Codebook: &Codebook{
				Cols: 8, Entries: entries("IQ2_S"),
				Index: func(c int) Field { return Field{{2 + c/8, 0, 8}, bits(66, 4, 2, c/8)} },
				Signs: func(c int) Field { return Field{{34 + c/8, 0, 8}} },
			},
		},
		{
			Name: "IQ2_XS", ID: 17, BlockCols: 256, BlockBytes: 74, GroupCols: 16, Zero: 43, OddScale: true, DShift: 3,
			Scale: func(c int) Field { return Field{nibbles(66, 1, c/16)} },
			Codebook: &Codebook{
				Cols: 8, Entries: entries("IQ2_XS"),
				Index: func(c int) Field { return Field{{2 + c/8*2, 0, 9}} },
				Signs: func(c int) Field { return Field{{2 + c/8*2, 9, 7}} },
			},
		},
		{
			Name: "IQ2_XXS", ID: 16, BlockCols: 256, BlockBytes: 66, GroupCols: 32, Zero: 43, OddScale: true, DShift: 3,
			Scale: func(c int) Field { return Field{{6 + c/32*8, 28, 4}} },
			Codebook: &Codebook{
				Cols: 8, Entries: entries("IQ2_XXS"),
				Index: func(c int) Field { return Field{{2 + c/32*8 + c/8%4, 0, 8}} },
				Signs: func(c int) Field { return Field{{6 + c/32*8, c / 8 % 4 * 7, 7}} },
			},
		},
		{
			// A weight is -1, 0 or 1, moved up or down by an eighth. The quants count in eighths.
			Name: "IQ1_S", ID: 19, BlockCols: 256, BlockBytes: 50, GroupCols: 32, Zero: 9, OddScale: true, DShift: 3,
			Scale: func(c int) Field { return Field{{34 + c/32*2, 12, 3}} },
			Codebook: &Codebook{
				Cols: 8, Entries: iq1,
				Index:   func(c int) Field { return Field{{2 + c/8, 0, 8}, {34 + c/32*2, c / 8 % 4 * 3, 3}} },
				Lowered: func(c int) Field { return Field{{34 + c/32*2, 15, 1}} },
			},
		},
		{
			Name: "IQ1_M", ID: 29, BlockCols: 256, BlockBytes: 56, GroupCols: 16, Zero: 9, OddScale: true, DShift: 3,
			Factor: func(int) Field { return Field{{48, 12, 4}, {50, 12, 4}, {52, 12, 4}, {54, 12, 4}} },
			Scale:  func(c int) Field { return Field{{48 + c/64*2, c / 16 % 4 * 3, 3}} }, Transposed: Array{32, 16, 4},
			Codebook: &Codebook{
				Cols: 8, Entries: iq1,
				Index:   func(c int) Field { return Field{{c / 8, 0, 8}, nibbles(32, 4, c/8).part(0, 3)} },
				Lowered: func(c int) Field { return Field{nibbles(32, 4, c/8).part(3, 1)} },
			},
		},
	}
}
