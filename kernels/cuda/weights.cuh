// Reading packed matrices. gen_formats.cuh describes each weight type in these terms.
//
// A thread always reads a quad of rows, since their units of four bytes make one 16-byte load.
#pragma once

#include "input.cuh"

template <class F> DEVICE const uint8_t *tileOf(const uint8_t *weights, int tile, int cols) {
  return weights + int64_t(tile) * (cols / F::blockCols * F::blockBytes * tileRows);
}

struct Floats {
  static constexpr int blockCols = 1;
};

struct F32 : Floats {
  static constexpr int blockBytes = 4;
  static DEVICE float4 read(const uint8_t *from) { return load<float4>(from); }
};

struct F16 : Floats {
  static constexpr int blockBytes = 2;
  static DEVICE float4 read(const uint8_t *from) { return loadHalves(from); }
};

struct BF16 : Floats {
  static constexpr int blockBytes = 2;
  static DEVICE float4 read(const uint8_t *from) {
    uint2 pairs = load<uint2>(from);
    return make_float4(__uint_as_float(pairs.x << 16), __uint_as_float(pairs.x & 0xffff0000),
                       __uint_as_float(pairs.y << 16), __uint_as_float(pairs.y & 0xffff0000));
  }
};

template <class F> DEVICE float4 floatWeights(const uint8_t *tile, int col, int quad) {
  return F::read(tile + (col * tileRows + 4 * quad) * F::blockBytes);
}

// Piece is inputCols columns of a quad of quantized rows.
struct Piece {
  const uint8_t *block;
  int index;  // among the block's pieces
  int quad;

  // units returns each row's unit at a byte of its block. Bits beyond size are arbitrary.
  template <int size> DEVICE uint4 units(int start) const {
    const uint8_t *from = block + start * tileRows + 4 * size * quad;
    if constexpr (size == 4) {
      return load<uint4>(from);
    } else if constexpr (size == 2) {
      uint2 pairs = load<uint2>(from);
      return make_uint4(pairs.x, pairs.x >> 16, pairs.y, pairs.y >> 16);
    } else {
      uint32_t bytes = load<uint32_t>(from);
      return make_uint4(bytes, bytes >> 8, bytes >> 16, bytes >> 24);
    }
  }

  DEVICE float4 halves(int start) const { return loadHalves(block + start * tileRows + 8 * quad); }
};

// pieceOf returns a tile's piece number first + offset. first starts a block and offset is fixed for a
// thread, so that what depends on the index is worked out once, outside the loop over first.
template <class F> DEVICE Piece pieceOf(const uint8_t *tile, int first, unsigned offset, int quad) {
  constexpr unsigned pieces = F::blockCols / inputCols;
  return {tile + (first + offset) / pieces * (F::blockBytes * tileRows), int(offset % pieces), quad};
}

DEVICE uint32_t byteOf(uint64_t table, int i) { return table >> 8 * i & 0xff; }

// Run is some bits of a field: a unit, rotated right and masked. Three tables have a byte for each piece
// of a block. The last two have one for each step or group of a piece, which is added.
template <int size, uint64_t starts, uint64_t rotations, uint64_t masks, uint64_t stepStarts, uint64_t stepRotations>
struct Run {
  static DEVICE uint4 read(Piece p, int step, uint32_t spread) {
    uint4 u = p.units<size>(byteOf(starts, p.index) + byteOf(stepStarts, step));
    uint32_t by = byteOf(rotations, p.index) + byteOf(stepRotations, step), mask = byteOf(masks, p.index) * spread;
    return make_uint4(__funnelshift_r(u.x, u.x, by) & mask, __funnelshift_r(u.y, u.y, by) & mask,
                      __funnelshift_r(u.z, u.z, by) & mask, __funnelshift_r(u.w, u.w, by) & mask);
  }
};

DEVICE uint4 operator|(uint4 a, uint4 b) { return make_uint4(a.x | b.x, a.y | b.y, a.z | b.z, a.w | b.w); }

// Field is an integer made of runs. spread repeats it in several bytes, for neighbouring columns.
template <class... Runs> struct Field {
  static constexpr bool exists = sizeof...(Runs) > 0;
  static DEVICE uint4 read(Piece p, int step, uint32_t spread = 1) { return (Runs::read(p, step, spread) | ...); }
};

// levelsOf replaces four bytes below 16 with the levels that they stand for.
template <class F> DEVICE uint32_t levelsOf(uint32_t indices) {
  uint32_t nibbles = __byte_perm(indices | indices >> 4, 0, 0x4420);
  uint32_t low = __byte_perm(uint32_t(F::lowLevels), uint32_t(F::lowLevels >> 32), nibbles & 0x7777);
  uint32_t high = __byte_perm(uint32_t(F::highLevels), uint32_t(F::highLevels >> 32), nibbles & 0x7777);
  return __byte_perm(low, high, 0x3210 | (nibbles & 0x8888) >> 1);
}

// quantsOf returns four columns of each row as signed bytes, before F::zero is taken off.
template <class F> DEVICE uint4 quantsOf(Piece p, int step) {
  uint4 q = F::Quant::read(p, step, 0x01010101);
  if constexpr (F::lowLevels != 0) q = make_uint4(levelsOf<F>(q.x), levelsOf<F>(q.y), levelsOf<F>(q.z), levelsOf<F>(q.w));
  return q;
}

// A weight is factor * scale * (quant - F::zero) + minFactor * min. The factors are the block's, and scale and
// min are the group's.

template <class F> DEVICE int scaleValue(uint32_t bits) { return (F::signedScale ? int(int8_t(bits)) : int(bits)) - F::scaleZero; }
DEVICE float exponentValue(uint32_t bits) { return __uint_as_float((bits & 0xff) << 23) * 0.5f; }

template <class F> DEVICE float4 factorsOf(Piece p) {
  if constexpr (F::exponentD) {
    uint4 e = p.units<1>(F::d);
    return make_float4(exponentValue(e.x), exponentValue(e.y), exponentValue(e.z), exponentValue(e.w));
  } else {
    return p.halves(F::d);
  }
}

template <class F> DEVICE float4 minFactorsOf(Piece p) { return p.halves(F::dMin) * splat(F::addsMin ? 1 : -1); }

template <class F> DEVICE int4 scalesOf(Piece p, int group) {
  if constexpr (F::Scale::exists) {
    uint4 s = F::Scale::read(p, group);
    return make_int4(scaleValue<F>(s.x), scaleValue<F>(s.y), scaleValue<F>(s.z), scaleValue<F>(s.w));
  } else {
    return make_int4(1, 1, 1, 1);
  }
}

template <class F> DEVICE int4 minsOf(Piece p, int group) {
  if constexpr (F::Min::exists) {
    uint4 m = F::Min::read(p, group);
    return make_int4(m.x, m.y, m.z, m.w);
  } else {
    return make_int4(1, 1, 1, 1);
  }
}
