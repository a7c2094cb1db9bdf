// Reading packed matrices. gen_formats.cuh describes each weight type in these terms.
//
// A thread always reads a quad of rows, since their units of four bytes make one 16-byte load.
#pragma once

#include "input.cuh"

template <class F> DEVICE int tileBytes(int cols) { return cols / F::blockCols * F::blockBytes * tileRows; }

template <class F> DEVICE const uint8_t *tileOf(const uint8_t *weights, int tile, int cols) {
  return weights + int64_t(tile) * tileBytes<F>(cols);
}

// prefetchCols has a block prefetch count columns of a tile that has cols, from the first on.
template <class F> DEVICE void prefetchCols(const uint8_t *tile, int first, int count, int cols) {
  prefetchBytes(tile, tileBytes<F>(first), tileBytes<F>(min(first + count, cols)));
}

// e4m3Magnitude reads the lower seven bits as those of a half, whose exponent has a bias of 8 more. All ones are no number.
DEVICE float e4m3Magnitude(uint32_t bits, float noNumber) {
  return (bits & 0x7f) == 0x7f ? noNumber : lowHalf((bits & 0x7f) << 7) * 256;
}

struct Floats {
  static constexpr int blockCols = 1, unitCols = 1;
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

struct F8_E4M3 : Floats {
  static constexpr int blockBytes = 1, unitCols = 2;
  static DEVICE float value(uint32_t bits) { return e4m3Magnitude(bits, __uint_as_float(0x7fc00000)) * (bits & 0x80 ? -1 : 1); }
  static DEVICE float4 read(const uint8_t *from, int col) {
    uint2 pairs = load<uint2>(from);
    uint32_t low = pairs.x >> 8 * col, high = pairs.y >> 8 * col;
    return make_float4(value(low), value(low >> 16), value(high), value(high >> 16));
  }
};

template <class F> DEVICE float4 floatWeights(const uint8_t *tile, int col, int quad) {
  const uint8_t *units = tile + (col / F::unitCols * tileRows + 4 * quad) * F::unitCols * F::blockBytes;
  if constexpr (F::unitCols == 1) {
    return F::read(units);
  } else {
    return F::read(units, col % F::unitCols);
  }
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
// of a block. The next two have one for each step or group of a piece, which is added. All pieces share the mask's higher bytes.
template <int size, uint64_t starts, uint64_t rotations, uint64_t masks, uint64_t stepStarts, uint64_t stepRotations,
          uint32_t highMask>
struct Run {
  static DEVICE uint4 read(Piece p, int step, uint32_t spread) {
    uint4 u = p.units<size>(byteOf(starts, p.index) + byteOf(stepStarts, step));
    uint32_t by = byteOf(rotations, p.index) + byteOf(stepRotations, step);
    uint32_t mask = byteOf(masks, p.index) * spread | highMask;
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

// lookUp returns a step's quants from the codebook. change is the signs of eight columns, or the bit that lowers an entry.
template <class F> DEVICE uint32_t lookUp(uint32_t index, uint32_t change, int step) {
  constexpr int entrySteps = F::entryCols / 4;
  uint32_t bytes = F::entry(index * entrySteps + step % entrySteps);
  if constexpr (F::Lowered::exists) {
    return bytes - change * 0x02020202;
  } else {
    if constexpr (F::impliesSign) change |= (__popc(change) & 1) << 7;
    uint32_t negative = (change >> step % 2 * 4 & 15) * 0x204081 & 0x01010101;  // a bit in each byte
    return (bytes ^ negative * 0xff) + negative;                                // no byte is 0, so none carries
  }
}

// quantsOf returns four columns of each row as signed bytes, before F::zero is taken off.
template <class F> DEVICE uint4 quantsOf(Piece p, int step) {
  if constexpr (F::Index::exists) {
    uint4 i = F::Index::read(p, step * 4 / F::entryCols), c;
    if constexpr (F::Lowered::exists) {
      c = F::Lowered::read(p, step * 4 / F::entryCols);
    } else {
      c = F::Signs::read(p, step / 2);
    }
    return make_uint4(lookUp<F>(i.x, c.x, step), lookUp<F>(i.y, c.y, step), lookUp<F>(i.z, c.z, step), lookUp<F>(i.w, c.w, step));
  } else {
    uint4 q = F::Quant::read(p, step, 0x01010101);
    if constexpr (F::lowLevels != 0) q = make_uint4(levelsOf<F>(q.x), levelsOf<F>(q.y), levelsOf<F>(q.z), levelsOf<F>(q.w));
    return q;
  }
}

// A weight is factor * scale * (quant - F::zero) + minFactor * min. The factors are the block's, and scale and
// min are the group's. With F::groupD, the factor is the group's too.

template <class F> DEVICE int scaleValue(uint32_t bits) {
  int scale = (F::signedScale ? int(int8_t(bits)) : int(bits)) - F::scaleZero;
  return F::oddScale ? 2 * scale + 1 : scale;
}

DEVICE float exponentValue(uint32_t bits) { return __uint_as_float((bits & 0xff) << 23) * 0.5f; }

template <class F> DEVICE float4 storedFactorsOf(Piece p, int group) {
  if constexpr (F::groupD) {
    uint4 e = F::Factor::read(p, group);
    return make_float4(e4m3Magnitude(e.x, 0), e4m3Magnitude(e.y, 0), e4m3Magnitude(e.z, 0), e4m3Magnitude(e.w, 0));
  } else if constexpr (F::Factor::exists) {
    uint4 h = F::Factor::read(p, 0);
    return make_float4(lowHalf(h.x), lowHalf(h.y), lowHalf(h.z), lowHalf(h.w));
  } else if constexpr (F::exponentD) {
    uint4 e = p.units<1>(F::d);
    return make_float4(exponentValue(e.x), exponentValue(e.y), exponentValue(e.z), exponentValue(e.w));
  } else {
    return p.halves(F::d);
  }
}

template <class F> DEVICE float4 factorsOf(Piece p, int group) {
  float4 stored = storedFactorsOf<F>(p, group);
  return F::dShift == 0 ? stored : stored * splat(1.0f / (1 << F::dShift));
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
