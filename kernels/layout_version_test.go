package kernels

import (
	"hash/crc32"
	"math/rand/v2"
	"testing"
)

// Packs on disk hold what Pack wrote. A new type adds its checksum, and any other change needs a new LayoutVersion.
func TestPackedBytesAreThoseOfTheLayoutVersion(t *testing.T) {
	const version, rows, cols = 1, 40, 512
	checksums := map[string]uint32{
		"F32": 0x2c44a43d, "F16": 0x72497c96, "BF16": 0x72497c96, "F8_E4M3": 0x3f142c5f, "Q8_0": 0x5a03e5f1,
		"Q4_0": 0x4ad603d7, "Q4_1": 0x5efcb34f, "Q5_0": 0x6136dec1, "Q5_1": 0x6ec36456, "Q2_K": 0x0e2c8ac4,
		"Q3_K": 0x516c7dec, "Q4_K": 0xe891efbd, "Q5_K": 0x135f332a, "Q6_K": 0x0717e3c8, "IQ4_NL": 0x4ad603d7,
		"IQ4_XS": 0x034bac6c, "MXFP4": 0x0c85288b, "NVFP4": 0x8418aab6, "Q2_0": 0xb0bbb9fe, "Q1_0": 0xef6f2d06,
		"IQ3_S": 0x1742391d, "IQ3_XXS": 0xf5da7007, "IQ2_S": 0x4a526ddd, "IQ2_XS": 0xb9fbc752, "IQ2_XXS": 0xa145ab09,
		"IQ1_S": 0xb7663f2f, "IQ1_M": 0xb653858e,
	}
	eachFormat(t, func(t *testing.T, f *Format) {
		raw, packed := make([]byte, rows*f.rowBytes(cols)), make([]byte, f.PackedBytes(rows, cols))
		source := rand.NewPCG(1, 2)
		for i := range raw {
			raw[i] = byte(source.Uint64())
		}
		f.Pack(packed, raw, rows, cols)
		if got := crc32.ChecksumIEEE(packed); got != checksums[f.String()] || LayoutVersion != version {
			t.Errorf("the checksum is %#08x, in version %d", got, LayoutVersion)
		}
	})
}
