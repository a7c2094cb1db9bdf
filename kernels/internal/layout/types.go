package layout

// Types lists the weight types that the kernels compute with.
func Types() []Type {
	iq4 := []int8{-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}
	// The levels are twice the four-bit floats, plus a Zero of 12.
	fp4 := []int8{12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0}
	return append([]Type{
		{Name: "F32", ID: 0, BlockCols: 8, BlockBytes: 32, Float: F32},
		{Name: "F16", ID: 1, BlockCols: 8, BlockBytes: 16, Float: F16},
		{Name: "BF16", ID: 30, BlockCols: 8, BlockBytes: 16, Float: BF16},
		{Name: "F8_E4M3", ID: 43, BlockCols: 8, BlockBytes: 8, Float: E4M3},
		{
			Name: "Q8_0", ID: 8, BlockCols: 32, BlockBytes: 34, GroupCols: 32, Zero: 128, SignedQuant: true,
			Quant: func(c int) Field { return Field{{2 + c, 0, 8}} },
		},
		{
			Name: "Q4_0", ID: 2, BlockCols: 32, BlockBytes: 18, GroupCols: 32, Zero: 8,
			Quant: func(c int) Field { return Field{nibbles(2, 16, c)} },
		},
		{
			Name: "Q4_1", ID: 3, BlockCols: 32, BlockBytes: 20, GroupCols: 32, DMin: 2, AddsMin: true,
			Quant: func(c int) Field { return Field{nibbles(4, 16, c)} },
		},
		{
			Name: "Q5_0", ID: 6, BlockCols: 32, BlockBytes: 22, GroupCols: 32, Zero: 16, Transposed: Array{2, 4, 1},
			Quant: func(c int) Field { return Field{nibbles(6, 16, c), bits(2, 4, 1, c)} },
		},
		{
			Name: "Q5_1", ID: 7, BlockCols: 32, BlockBytes: 24, GroupCols: 32, DMin: 2, AddsMin: true, Transposed: Array{4, 4, 1},
			Quant: func(c int) Field { return Field{nibbles(8, 16, c), bits(4, 4, 1, c)} },
		},
		{
			Name: "Q2_K", ID: 10, BlockCols: 256, BlockBytes: 84, GroupCols: 16, D: 80, DMin: 82,
			Quant: func(c int) Field { return Field{bits(16, 32, 2, c)} },
			Scale: func(c int) Field { return Field{{c / 16, 0, 4}} },
			Min:   func(c int) Field { return Field{{c / 16, 4, 4}} },
		},
		{
			Name: "Q3_K", ID: 11, BlockCols: 256, BlockBytes: 110, GroupCols: 16, Zero: 4, D: 108, ScaleZero: 32,
			Quant: func(c int) Field { return Field{bits(32, 32, 2, c), bits(0, 32, 1, c)} },
			Scale: func(c int) Field { return Field{nibbles(96, 8, c/16), bits(104, 4, 2, c/16)} },
		},
		{
			Name: "Q4_K", ID: 12, BlockCols: 256, BlockBytes: 144, GroupCols: 32, DMin: 2,
			Quant: func(c int) Field { return Field{nibbles(16, 32, c)} },
			Scale: func(c int) Field { return sixBits(c/32, 4, 0) },
			Min:   func(c int) Field { return sixBits(c/32, 8, 4) },
		},
		{
			Name: "Q5_K", ID: 13, BlockCols: 256, BlockBytes: 176, GroupCols: 32, DMin: 2,
			Quant: func(c int) Field { return Field{nibbles(48, 32, c), bits(16, 32, 1, c)} },
			Scale: func(c int) Field { return sixBits(c/32, 4, 0) },
			Min:   func(c int) Field { return sixBits(c/32, 8, 4) },
		},
		{
			Name: "Q6_K", ID: 14, BlockCols: 256, BlockBytes: 210, GroupCols: 16, Zero: 32, D: 208, SignedScale: true,
			Quant: func(c int) Field { return Field{nibbles(0, 64, c), bits(128, 32, 2, c)} },
			Scale: func(c int) Field { return Field{{192 + c/16, 0, 8}} },
		},
		{
			Name: "IQ4_NL", ID: 20, BlockCols: 32, BlockBytes: 18, GroupCols: 32, Zero: 128, SignedQuant: true, Levels: iq4,
			Quant: func(c int) Field { return Field{nibbles(2, 16, c)} },
		},
		{
			Name: "IQ4_XS", ID: 23, BlockCols: 256, BlockBytes: 136, GroupCols: 32, Zero: 128, SignedQuant: true, Levels: iq4,
			Short: 2, ScaleZero: 32,
			Quant: func(c int) Field { return Field{nibbles(8, 16, c)} },
			Scale: func(c int) Field { return Field{nibbles(4, 1, c/32), bits(2, 1, 2, c/32)} },
		},
		{
			Name: "MXFP4", ID: 39, BlockCols: 32, BlockBytes: 17, GroupCols: 32, Zero: 12, Levels: fp4, ExponentD: true,
			Quant: func(c int) Field { return Field{nibbles(1, 16, c)} },
		},
		{
			Name: "NVFP4", ID: 40, BlockCols: 64, BlockBytes: 36, GroupCols: 16, Zero: 12, Levels: fp4, GroupD: true, DShift: 1,
			Quant:  func(c int) Field { return Field{nibbles(4, 8, c)} },
			Factor: func(c int) Field { return Field{{c / 16, 0, 8}} },
		},
		{
			Name: "Q2_0", ID: 42, BlockCols: 64, BlockBytes: 18, GroupCols: 32, Zero: 1, Transposed: Array{2, 16, 2},
			Quant: func(c int) Field { return Field{bits(2, 4, 2, c)} },
		},
		{
			Name: "Q1_0", ID: 41, BlockCols: 128, BlockBytes: 18, GroupCols: 32, Zero: 1, Levels: []int8{0, 2},
			Quant: func(c int) Field { return Field{bits(2, 4, 1, c)} }, Transposed: Array{2, 16, 1},
		},
	}, codebookTypes()...)
}

// bits locates item i of an array of width-bit items, as ggml stores them from first on: span items
// in the lowest bits of span bytes, the next span items above them, and so on until those bytes are full.
func bits(first, span, width, i int) Bits {
	perByte := 8 / width
	return Bits{first + i/(span*perByte)*span + i%span, i / span % perByte * width, width}
}

func (b Bits) part(shift, width int) Bits { return Bits{b.Byte, b.Shift + shift, width} }

func nibbles(first, span, i int) Bits { return bits(first, span, 4, i) }

// sixBits locates a K-quant's scale or min. The first four have a byte each, from first on. The others
// take a nibble of bytes 12 to 15 and the spare top bits of the first four.
func sixBits(group, first, nibbleShift int) Field {
	if group < 4 {
		return Field{{first + group, 0, 6}}
	}
	return Field{{8 + group, nibbleShift, 4}, {first + group - 4, 6, 2}}
}
