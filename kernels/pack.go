package kernels

import (
	"encoding/binary"
	"unsafe"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// unit is a piece of a block that is interleaved with the same piece of the tile's other rows. Its size is 1, 2 or 4
// bytes, or quadBytes.
type unit struct{ offset, size int }

// quadBytes is four neighbouring units of 4 bytes, which vectors move together.
const quadBytes = 16

func unitsOf(t *layout.Type) (units []unit) {
	for offset := 0; offset < t.BlockBytes; {
		_, size := t.Unit(offset)
		units = append(units, unit{offset, size})
		offset += size
		if last := units[max(0, len(units)-4):]; len(last) == 4 && last[0].size == 4 && last[1].size == 4 &&
			last[2].size == 4 && size == 4 {
			units = append(units[:len(units)-4], unit{offset - quadBytes, quadBytes})
		}
	}
	return units
}

// Pack puts a matrix from a GGUF file into the kernels' layout. Any run of whole tiles can be packed on
// its own. dst and src must not overlap.
func (f *Format) Pack(dst, src []byte, rows, cols int) {
	f.requireCols(cols)
	rowBytes := f.rowBytes(cols)
	require(len(src) >= rows*rowBytes && len(dst) >= f.PackedBytes(rows, cols), "matrix is too short to pack")
	for row := 0; row < rows; row += TileRows {
		f.packTile(dst[row*rowBytes:][:TileRows*rowBytes], src[row*rowBytes:][:min(TileRows, rows-row)*rowBytes], rowBytes)
	}
}

func (f *Format) packTile(tile, rows []byte, rowBytes int) {
	const mostBlockBytes, storeAlignment = 256, 16 // of interleaveVector
	blockBytes, useVectors := f.t.BlockBytes, f.hasVector && len(rows) == len(tile)
	switch {
	case useVectors && 2*len(f.units) == blockBytes:
		interleaveHalvesVector(&tile[0], &rows[0], rowBytes)
	case useVectors && blockBytes <= mostBlockBytes && address(tile, 0)%storeAlignment == 0:
		interleaveVector(&tile[0], &rows[0], rowBytes, blockBytes, f.t.Transposed.First, f.t.Transposed.Bytes,
			f.units, f.exchanges)
	default:
		f.packPlain(tile, rows, rowBytes)
	}
}

// packPlain fills a tile with its rows, and with zeros for those that it lacks.
func (f *Format) packPlain(tile, rows []byte, rowBytes int) {
	blockBytes := f.t.BlockBytes
	if len(rows) < len(tile) {
		clear(tile)
	}
	for _, u := range f.units {
		switch u.size {
		case 1:
			interleavePlain[uint8](tile, rows, rowBytes, blockBytes, u.offset)
		case 2:
			interleavePlain[uint16](tile, rows, rowBytes, blockBytes, u.offset)
		default:
			for offset := u.offset; offset < u.offset+u.size; offset += 4 {
				interleavePlain[uint32](tile, rows, rowBytes, blockBytes, offset)
			}
		}
	}
	for block := 0; f.exchanges != nil && block < rowBytes; block += blockBytes {
		transposeBits(tile[(block+f.t.Transposed.First)*TileRows:][:f.t.Transposed.Bytes*TileRows], f.exchanges)
	}
}

// interleavePlain moves the unit at offset of every block. Inlined, its loop would keep its counter in memory.
//
//go:noinline
func interleavePlain[T uint8 | uint16 | uint32](tile, rows []byte, rowBytes, blockBytes, offset int) {
	present := len(rows) / rowBytes
	for ; offset < rowBytes; offset += blockBytes {
		from, to := unsafe.Pointer(&rows[offset]), (*[TileRows]T)(unsafe.Pointer(&tile[offset*TileRows]))
		for row := range to[:present] {
			to[row] = *(*T)(unsafe.Add(from, row*rowBytes))
		}
	}
}

// exchange swaps the bits of a unit that are in mask with those distance above them.
type exchange struct{ mask, distance uint32 }

// exchangesFor returns what moves item i of a 32-bit unit to place i/4 of byte i%4. That is a rotation of the bits
// of i, and each exchange swaps two of them.
func exchangesFor(itemBits int) []exchange {
	return map[int][]exchange{
		1: {{0x0a0a0a0a, 3}, {0x00cc00cc, 6}, {0x0000f0f0, 12}, {0x0000ff00, 8}},
		2: {{0x00cc00cc, 6}, {0x0000f0f0, 12}},
		4: {{0x0000ff00, 8}, {0x00f000f0, 4}},
	}[itemBits]
}

// transposeBits takes two units at a time.
func transposeBits(units []byte, exchanges []exchange) {
	for ; len(units) > 0; units = units[8:] {
		x := binary.LittleEndian.Uint64(units)
		for _, e := range exchanges {
			differing := (x>>e.distance ^ x) & (uint64(e.mask)<<32 | uint64(e.mask))
			x ^= differing ^ differing<<e.distance
		}
		binary.LittleEndian.PutUint64(units, x)
	}
}
