// Package quant converts between float32 and ggml's weight encodings, in plain Go.
//
// To add a type, write its decoder (and its encoder, if conversion is to produce it), give it a
// line in codecOf, and name it in testdata/generate.py.
//
// Products are wrapped in float32() wherever a sum follows. That forbids fused multiply-add, so
// every processor gives the same bits.
package quant

import (
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
)

// codec converts any number of whole blocks.
type codec struct {
	decode func(dst []float32, src []byte)
	encode func(dst []byte, src []float32)
}

func codecOf(t gguf.Type) (codec, bool) {
	switch t {
	case gguf.F32:
		return codec{decodeF32, encodeF32}, true
	case gguf.F16:
		return codec{decodeF16, encodeF16}, true
	case gguf.BF16:
		return codec{decodeBF16, encodeBF16}, true
	case gguf.Q4_0:
		return blockwise(t, decodeQ4_0, encodeQ4_0), true
	case gguf.Q5_0:
		return blockwise(t, decodeQ5_0, encodeQ5_0), true
	case gguf.MXFP4:
		return blockwise(t, decodeMXFP4, encodeMXFP4), true
	case gguf.Q8_0:
		return blockwise(t, decodeQ8_0, encodeQ8_0), true
	case gguf.Q4_K:
		return blockwise(t, decodeQ4K, encodeQ4K), true
	case gguf.Q6_K:
		return blockwise(t, decodeQ6K, encodeQ6K), true
	}
	return codec{}, false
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
	for t := range gguf.Type(256) {
		if _, ok := codecOf(t); !ok {
			continue
		}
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
	c, ok := codecOf(t)
	if !ok {
		return c, fmt.Errorf("the weight type %v is not supported", t)
	}
	if values%t.BlockValues() != 0 || bytes != t.RowBytes(values) {
		return c, fmt.Errorf("%d bytes do not hold %d values of type %v", bytes, values, t)
	}
	return c, nil
}
