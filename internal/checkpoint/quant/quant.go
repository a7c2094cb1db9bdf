// Package quant converts between float32 and ggml's weight encodings, in plain Go.
//
// To add a type, write its decoder (and its encoder, if conversion is to produce it), give it a
// line in codecs, and name it in testdata/generate.py.
//
// Products are wrapped in float32() wherever a sum follows. That forbids fused multiply-add, so
// every processor gives the same bits.
package quant

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// codec converts any number of whole blocks.
type codec struct {
	decode func(dst []float32, src []byte)
	encode func(dst []byte, src []float32)
}

var codecs = map[gguf.Type]codec{
	gguf.F32:   {decodeF32, encodeF32},
	gguf.F16:   {decodeF16, encodeF16},
	gguf.BF16:  {decodeBF16, encodeBF16},
	gguf.Q4_0:  blockwise(gguf.Q4_0, decodeQ4_0, encodeQ4_0),
	gguf.Q5_0:  blockwise(gguf.Q5_0, decodeQ5_0, encodeQ5_0),
	gguf.Q8_0:  blockwise(gguf.Q8_0, decodeQ8_0, encodeQ8_0),
	gguf.Q4_K:  blockwise(gguf.Q4_K, decodeQ4K, encodeQ4K),
	gguf.Q6_K:  blockwise(gguf.Q6_K, decodeQ6K, encodeQ6K),
	gguf.MXFP4: blockwise(gguf.MXFP4, decodeMXFP4, encodeMXFP4),
}

// blockwise makes a codec of functions that convert one block.
func blockwise(t gguf.Type, decode func([]float32, []byte), encode func([]byte, []float32)) codec {
	values := t.BlockValues()
	bytes := t.RowBytes(values)
	return codec{
		decode: func(dst []float32, src []byte) {
			for ; len(dst) > 0; dst, src = dst[values:], src[bytes:] {
				decode(dst[:values], src[:bytes])
			}
		},
		encode: func(dst []byte, src []float32) {
			for ; len(src) > 0; dst, src = dst[bytes:], src[values:] {
				encode(dst[:bytes], src[:values])
			}
		},
	}
}

// TypeNamed finds a type that the package converts by its name, in any case.
func TypeNamed(name string) (gguf.Type, error) {
	var names []string
	for _, t := range slices.Sorted(maps.Keys(codecs)) {
		if strings.EqualFold(t.String(), name) {
			return t, nil
		}
		names = append(names, t.String())
	}
	return 0, fmt.Errorf("use one of %s", strings.Join(names, ", "))
}

// Dequantize decodes src, which must hold exactly len(dst) values of type t.
func Dequantize(t gguf.Type, dst []float32, src []byte) error {
	c, err := codecFor(t, len(dst), len(src))
	if err == nil {
		c.decode(dst, src)
	}
	return err
}

// Quantize encodes src as type t, to fill dst exactly.
func Quantize(t gguf.Type, dst []byte, src []float32) error {
	c, err := codecFor(t, len(src), len(dst))
	if err == nil {
		c.encode(dst, src)
	}
	return err
}

func codecFor(t gguf.Type, values, bytes int) (codec, error) {
	c, ok := codecs[t]
	if !ok {
		return c, fmt.Errorf("the weight type %v is not supported", t)
	}
	if values%t.BlockValues() != 0 || bytes != t.RowBytes(values) {
		return c, fmt.Errorf("%d bytes do not hold %d values of type %v", bytes, values, t)
	}
	return c, nil
}

// GetsMoreBits tells whether llama-quantize's Q4_K_M gives the ith of n sensitive matrices a larger type:
// it picks the first and last eighth, and every third between.
func GetsMoreBits(i, n int) bool { return i < n/8 || i >= 7*n/8 || (i-n/8)%3 == 2 }
