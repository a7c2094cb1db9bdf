package gguf

import "fmt"

// Type is the encoding of a tensor's values, numbered as ggml numbers them.
type Type uint32

// The types that Sluice writes. Every other type of ggml has a name and a size, so that a file
// that holds it can be listed, and then computed with or refused by name.
const (
	F32   Type = 0
	F16   Type = 1
	Q4_0  Type = 2
	Q5_0  Type = 6
	Q8_0  Type = 8
	Q4_K  Type = 12
	Q6_K  Type = 14
	I32   Type = 26
	BF16  Type = 30
	MXFP4 Type = 39
)

// block is the unit in which a type stores the values of a row.
type block struct {
	name          string
	values, bytes int
}

var blocks = map[Type]block{
	F32: {"F32", 1, 4}, F16: {"F16", 1, 2}, BF16: {"BF16", 1, 2}, 28: {"F64", 1, 8},
	24: {"I8", 1, 1}, 25: {"I16", 1, 2}, I32: {"I32", 1, 4}, 27: {"I64", 1, 8},
	Q4_0: {"Q4_0", 32, 18}, 3: {"Q4_1", 32, 20}, Q5_0: {"Q5_0", 32, 22}, 7: {"Q5_1", 32, 24},
	Q8_0: {"Q8_0", 32, 34}, 9: {"Q8_1", 32, 36},
	10: {"Q2_K", 256, 84}, 11: {"Q3_K", 256, 110}, Q4_K: {"Q4_K", 256, 144},
	13: {"Q5_K", 256, 176}, Q6_K: {"Q6_K", 256, 210}, 15: {"Q8_K", 256, 292},
	16: {"IQ2_XXS", 256, 66}, 17: {"IQ2_XS", 256, 74}, 18: {"IQ3_XXS", 256, 98},
	19: {"IQ1_S", 256, 50}, 20: {"IQ4_NL", 32, 18}, 21: {"IQ3_S", 256, 110},
	22: {"IQ2_S", 256, 82}, 23: {"IQ4_XS", 256, 136}, 29: {"IQ1_M", 256, 56},
	34: {"TQ1_0", 256, 54}, 35: {"TQ2_0", 256, 66},
	MXFP4: {"MXFP4", 32, 17}, 40: {"NVFP4", 64, 36}, 41: {"Q1_0", 128, 18}, 42: {"Q2_0", 64, 18},
	43: {"F8_E4M3", 1, 1},
}

// String returns ggml's name for the type.
func (t Type) String() string {
	if name := blocks[t].name; name != "" {
		return name
	}
	return fmt.Sprintf("type %d", uint32(t))
}

// BlockValues returns how many values share one block, or 0 for an unknown type.
func (t Type) BlockValues() int { return blocks[t].values }

// RowBytes returns the size of cols values, which must be whole blocks. It is 0 for an unknown type.
func (t Type) RowBytes(cols int) int {
	b := blocks[t]
	if b.values == 0 {
		return 0
	}
	return cols / b.values * b.bytes
}
