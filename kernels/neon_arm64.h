// NEON instructions that Go's assembler lacks, on four 32-bit lanes. Operands are register numbers, in
// Go's order: the result comes last.

#define NEON2(code, n, d) WORD $(code | (n)<<5 | (d))
#define NEON3(code, m, n, d) WORD $(code | (m)<<16 | (n)<<5 | (d))
#define NEON_LANE(code, m, lane, n, d) WORD $(code | ((lane)&1)<<21 | ((lane)>>1)<<11 | (m)<<16 | (n)<<5 | (d))

#define FADD(m, n, d) NEON3(0x4e20d400, m, n, d)
#define FSUB(m, n, d) NEON3(0x4ea0d400, m, n, d)
#define FMUL(m, n, d) NEON3(0x6e20dc00, m, n, d)
#define FDIV(m, n, d) NEON3(0x6e20fc00, m, n, d)
#define FMAX(m, n, d) NEON3(0x4e20f400, m, n, d)
#define FMIN(m, n, d) NEON3(0x4ea0f400, m, n, d)
#define FCMGT(m, n, d) NEON3(0x6ea0e400, m, n, d)
#define IMUL(m, n, d) NEON3(0x4ea09c00, m, n, d)
#define IMLA(m, n, d) NEON3(0x4ea09400, m, n, d)
#define AND_NOT(m, n, d) NEON3(0x4e601c00, m, n, d)
#define SSHR(bits, n, d) NEON3(0x4f200400, 32-(bits), n, d)
#define SSHR_HALVES(bits, n, d) NEON3(0x4f100400, 16-(bits), n, d)

#define FABS(n, d) NEON2(0x4ea0f800, n, d)
#define FNEG(n, d) NEON2(0x6ea0f800, n, d)
#define FRINTN(n, d) NEON2(0x4e218800, n, d)
#define FCVTNS(n, d) NEON2(0x4e21a800, n, d)
#define SCVTF(n, d) NEON2(0x4e21d800, n, d)
#define FMAXV(n, d) NEON2(0x6e30f800, n, d)
#define UMAXV(n, d) NEON2(0x6eb0a800, n, d)

// These widen the low or the high four halves of n, or narrow n into those of d.
#define FCVTL_LOW(n, d) NEON2(0x0e217800, n, d)
#define FCVTL_HIGH(n, d) NEON2(0x4e217800, n, d)
#define SHLL_LOW(n, d) NEON2(0x2e613800, n, d)
#define SHLL_HIGH(n, d) NEON2(0x6e613800, n, d)
#define FCVTN_LOW(n, d) NEON2(0x0e216800, n, d)
#define FCVTN_HIGH(n, d) NEON2(0x4e216800, n, d)

// These widen the low or the high eight bytes of n to 16 bits.
#define SXTL_LOW(n, d) NEON2(0x0f08a400, n, d)
#define SXTL_HIGH(n, d) NEON2(0x4f08a400, n, d)

// These multiply the low or the high four 16-bit lanes of n with one of the eight in m, which is below 16, and add to d.
#define SMLAL_LOW(m, lane, n, d) NEON_LANE(0x0f402000 | ((lane)&1)<<20, m, (lane)>>1, n, d)
#define SMLAL_HIGH(m, lane, n, d) NEON_LANE(0x4f402000 | ((lane)&1)<<20, m, (lane)>>1, n, d)

// These multiply n with one lane of m, and add to d or subtract from it.
#define FMLA_LANE(m, lane, n, d) NEON_LANE(0x4f801000, m, lane, n, d)
#define FMLS_LANE(m, lane, n, d) NEON_LANE(0x4f805000, m, lane, n, d)
#define SDOT_LANE(m, lane, n, d) NEON_LANE(0x4f80e000, m, lane, n, d)
