#include "textflag.h"
#include "neon_arm64.h"

// NEON twins of the loops in vector.go and delta.go. Each turn takes eight values of x from R0 into
// V0 and V1, and R1 counts those that are left. V4 and V5 are the eight lanes of a reduction.

#define SPLAT(bits, v) MOVD $bits, R9; VDUP R9, v
#define LOAD VLD1.P 32(R0), [V0.S4, V1.S4]
#define LOAD_OTHER VLD1.P 32(R2), [V2.S4, V3.S4]
#define STORE VST1.P [V0.S4, V1.S4], 32(R3)
#define NEXT SUB $8, R1; CBNZ R1, loop
#define BOTH(op, m) op(m, 0, 0); op(m, 1, 1)

// FOLD adds the lanes into F4, in the order of fold.
#define FOLD \
	FADD(5, 4, 4);                      \
	VEXT $8, V4.B16, V4.B16, V5.B16;    \
	FADD(5, 4, 4);                      \
	VDUP V4.S[1], V5.S4;                \
	FADDS F5, F4

#define EXP_CONSTANTS \
	SPLAT(0xc2a00000, V16.S4); /* -expLimit */        \
	SPLAT(0x42a00000, V17.S4); /* expLimit */         \
	SPLAT(0x3fb8aa3b, V18.S4); /* log2(e) */          \
	SPLAT(0xbf318000, V19.S4); /* -ln2High */         \
	SPLAT(0x395e8083, V20.S4); /* ln2High - ln(2) */  \
	SPLAT(0x3ab60b61, V21.S4); /* 1/720 */            \
	SPLAT(0x3c088889, V22.S4); /* 1/120 */            \
	SPLAT(0x3d2aaaab, V23.S4); /* 1/24 */             \
	SPLAT(0x3e2aaaab, V24.S4); /* 1/6 */              \
	SPLAT(0x3f000000, V25.S4); /* 1/2 */              \
	SPLAT(0x3f800000, V26.S4)  /* 1, and the exponent's bias */

// TERMS adds two terms to the series in V10, whose argument is in V8.
#define TERMS(first, second) \
	VMOV first, V11.B16; VFMLA V8.S4, V10.S4, V11.S4; \
	VMOV second, V10.B16; VFMLA V8.S4, V11.S4, V10.S4

// EXP puts e to the power of register x into register result, and overwrites V8 to V11.
#define EXP(x, result) \
	FMIN(17, x, 8); FMAX(16, 8, 8);                               \
	FMUL(18, 8, 9); FRINTN(9, 9);                                 \
	VFMLA V19.S4, V9.S4, V8.S4; VFMLA V20.S4, V9.S4, V8.S4;       \
	VMOV V21.B16, V10.B16;                                        \
	TERMS(V22.B16, V23.B16);                                      \
	TERMS(V24.B16, V25.B16);                                      \
	TERMS(V26.B16, V26.B16);                                      \
	FCVTNS(9, 9); VSHL $23, V9.S4, V9.S4; VADD V26.S4, V9.S4, V9.S4; \
	FMUL(9, 10, result)

// func dotVector(x, y []float32) float32
TEXT ·dotVector(SB), NOSPLIT, $0-52
	MOVD  x_base+0(FP), R0
	MOVD  x_len+8(FP), R1
	MOVD  y_base+24(FP), R2
	VMOVI $0, V4.B16
	VMOVI $0, V5.B16
loop:
	LOAD
	LOAD_OTHER
	VFMLA V2.S4, V0.S4, V4.S4
	VFMLA V3.S4, V1.S4, V5.S4
	NEXT
	FOLD
	FMOVS F4, ret+48(FP)
	RET

// func scaleByVector(dst, x, weights []float32, factor float32)
TEXT ·scaleByVector(SB), NOSPLIT, $0-76
	MOVD  dst_base+0(FP), R3
	MOVD  x_base+24(FP), R0
	MOVD  x_len+32(FP), R1
	MOVD  weights_base+48(FP), R2
	FMOVS factor+72(FP), F6
	VDUP  V6.S[0], V6.S4
loop:
	LOAD
	LOAD_OTHER
	BOTH(FMUL, 6)
	FMUL(2, 0, 0)
	FMUL(3, 1, 1)
	STORE
	NEXT
	RET

// func addScaledVector(dst, x []float32, factor float32)
TEXT ·addScaledVector(SB), NOSPLIT, $0-52
	MOVD  dst_base+0(FP), R0
	MOVD  R0, R3
	MOVD  x_base+24(FP), R2
	MOVD  x_len+32(FP), R1
	FMOVS factor+48(FP), F6
loop:
	LOAD
	LOAD_OTHER
	FMLA_LANE(6, 0, 2, 0)
	FMLA_LANE(6, 0, 3, 1)
	STORE
	NEXT
	RET

// func addProductVector(dst, x, y []float32)
TEXT ·addProductVector(SB), NOSPLIT, $0-72
	MOVD dst_base+0(FP), R0
	MOVD R0, R3
	MOVD x_base+24(FP), R2
	MOVD x_len+32(FP), R1
	MOVD y_base+48(FP), R4
loop:
	LOAD
	LOAD_OTHER
	VLD1.P 32(R4), [V4.S4, V5.S4]
	VFMLA  V2.S4, V4.S4, V0.S4
	VFMLA  V3.S4, V5.S4, V1.S4
	STORE
	NEXT
	RET

// func clampVector(x []float32, low, high float32)
TEXT ·clampVector(SB), NOSPLIT, $0-32
	MOVD  x_base+0(FP), R0
	MOVD  R0, R3
	MOVD  x_len+8(FP), R1
	FMOVS low+24(FP), F7
	VDUP  V7.S[0], V7.S4
	FMOVS high+28(FP), F6
	VDUP  V6.S[0], V6.S4
loop:
	LOAD
	BOTH(FMIN, 6)
	BOTH(FMAX, 7)
	STORE
	NEXT
	RET

// func expVector(x []float32)
TEXT ·expVector(SB), NOSPLIT, $0-24
	MOVD x_base+0(FP), R0
	MOVD R0, R3
	MOVD x_len+8(FP), R1
	EXP_CONSTANTS
loop:
	LOAD
	EXP(0, 0)
	EXP(1, 1)
	STORE
	NEXT
	RET

// func scaleVector(x []float32, factor float32)
TEXT ·scaleVector(SB), NOSPLIT, $0-28
	MOVD  x_base+0(FP), R0
	MOVD  R0, R3
	MOVD  x_len+8(FP), R1
	FMOVS factor+24(FP), F6
	VDUP  V6.S[0], V6.S4
loop:
	LOAD
	BOTH(FMUL, 6)
	STORE
	NEXT
	RET

#define SWIGLU(gate, up) FNEG(gate, 6); EXP(6, 6); FADD(26, 6, 6); FMUL(up, gate, gate); FDIV(6, gate, gate)

// func swiGLUVector(gate, up []float32)
TEXT ·swiGLUVector(SB), NOSPLIT, $0-48
	MOVD gate_base+0(FP), R0
	MOVD R0, R3
	MOVD gate_len+8(FP), R1
	MOVD up_base+24(FP), R2
	EXP_CONSTANTS
loop:
	LOAD
	LOAD_OTHER
	SWIGLU(0, 2)
	SWIGLU(1, 3)
	STORE
	NEXT
	RET

// func halvesVector(dst []uint16, x []float32)
TEXT ·halvesVector(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R3
	MOVD x_base+24(FP), R0
	MOVD x_len+32(FP), R1
	SPLAT(0x477fe000, V6.S4) // largestHalf
	FNEG(6, 7)
loop:
	LOAD
	BOTH(FMIN, 6)
	BOTH(FMAX, 7)
	FCVTN_LOW(0, 0)
	FCVTN_HIGH(1, 0)
	VST1.P [V0.H8], 16(R3)
	NEXT
	RET

// func rotateVector(x, angles []float32)
TEXT ·rotateVector(SB), NOSPLIT, $0-48
	MOVD x_base+0(FP), R0
	MOVD x_len+8(FP), R1
	MOVD angles_base+24(FP), R2
loop:
	VLD2   (R0), [V0.S4, V1.S4]
	VLD2.P 32(R2), [V2.S4, V3.S4] // cosines and sines
	FMUL(3, 1, 4)
	FNEG(4, 4)
	FMUL(3, 0, 5)
	VFMLA  V2.S4, V0.S4, V4.S4
	VFMLA  V2.S4, V1.S4, V5.S4
	VST2.P [V4.S4, V5.S4], 32(R0)
	NEXT
	RET

#define GEGLU(gate, up) \
	FMUL(gate, gate, 7); VMOV V27.B16, V6.B16; VFMLA V28.S4, V7.S4, V6.S4; FMUL(gate, 6, 6); \
	EXP(6, 6); FADD(26, 6, 6); FMUL(up, gate, gate); FDIV(6, gate, gate)

// func geGLUVector(gate, up []float32)
TEXT ·geGLUVector(SB), NOSPLIT, $0-48
	MOVD gate_base+0(FP), R0
	MOVD R0, R3
	MOVD gate_len+8(FP), R1
	MOVD up_base+24(FP), R2
	EXP_CONSTANTS
	SPLAT(0xbfcc422a, V27.S4) // linear
	SPLAT(0xbd922279, V28.S4) // cubic
loop:
	LOAD
	LOAD_OTHER
	GEGLU(0, 2)
	GEGLU(1, 3)
	STORE
	NEXT
	RET

#define GELU(x) \
	FMUL(x, x, 8); VMOV V27.B16, V10.B16; TERMS(V28.B16, V29.B16); TERMS(V30.B16, V31.B16); \
	FMUL(x, 10, 6); EXP(6, 6); FADD(26, 6, 6); FDIV(6, x, x)

// func geluVector(x []float32, series *[5]float32)
TEXT ·geluVector(SB), NOSPLIT, $0-32
	MOVD x_base+0(FP), R0
	MOVD R0, R3
	MOVD x_len+8(FP), R1
	MOVD series+24(FP), R2
	EXP_CONSTANTS
	VLD4R.P 16(R2), [V27.S4, V28.S4, V29.S4, V30.S4]
	VLD1R (R2), [V31.S4]
loop:
	LOAD
	GELU(0)
	GELU(1)
	STORE
	NEXT
	RET

// func squaredReLUVector(x []float32)
TEXT ·squaredReLUVector(SB), NOSPLIT, $0-24
	MOVD  x_base+0(FP), R0
	MOVD  R0, R3
	MOVD  x_len+8(FP), R1
	VMOVI $0, V6.B16
loop:
	LOAD
	BOTH(FMAX, 6)
	FMUL(0, 0, 0)
	FMUL(1, 1, 1)
	STORE
	NEXT
	RET

#define GATE(x, gate) FNEG(gate, 6); EXP(6, 6); FADD(26, 6, 6); FDIV(6, x, x)

// func gateVector(x, gates []float32)
TEXT ·gateVector(SB), NOSPLIT, $0-48
	MOVD x_base+0(FP), R0
	MOVD R0, R3
	MOVD x_len+8(FP), R1
	MOVD gates_base+24(FP), R2
	EXP_CONSTANTS
loop:
	LOAD
	LOAD_OTHER
	GATE(0, 2)
	GATE(1, 3)
	STORE
	NEXT
	RET

#define SOFTCAP(x) EXP(x, 2); FSUB(2, 26, x); FMUL(6, x, x); FADD(2, 26, 2); FDIV(2, x, x)

// func softcapVector(x []float32, limit, factor float32)
TEXT ·softcapVector(SB), NOSPLIT, $0-32
	MOVD  x_base+0(FP), R0
	MOVD  R0, R3
	MOVD  x_len+8(FP), R1
	FMOVS limit+24(FP), F6
	VDUP  V6.S[0], V6.S4
	FMOVS factor+28(FP), F7
	VDUP  V7.S[0], V7.S4
	EXP_CONSTANTS
loop:
	LOAD
	BOTH(FMUL, 7)
	SOFTCAP(0)
	SOFTCAP(1)
	STORE
	NEXT
	RET

// TAP adds the position in V4 and V5 times the next tap's weights, and stores it as the one before in history.
#define TAP \
	ADD R4, R6; VLD1 (R6), [V2.S4, V3.S4];                \
	VFMLA V2.S4, V4.S4, V0.S4; VFMLA V3.S4, V5.S4, V1.S4; \
	VST1 [V4.S4, V5.S4], (R7); ADD R4, R7
#define NEXT_POSITION ADD R4, R7, R8; VLD1 (R8), [V4.S4, V5.S4]

// func convolveVector(x, history, weights, bias []float32)
TEXT ·convolveVector(SB), NOSPLIT, $0-96
	MOVD x_base+0(FP), R3
	MOVD x_len+8(FP), R1
	MOVD history_base+24(FP), R0
	MOVD weights_base+48(FP), R2
	MOVD bias_base+72(FP), R5
	LSL  $2, R1, R4 // the bytes of a run
	EXP_CONSTANTS
loop:
	VMOVI  $0, V0.B16
	VMOVI  $0, V1.B16
	CBZ    R5, taps
	VLD1.P 32(R5), [V0.S4, V1.S4]
taps:
	MOVD   R0, R7
	MOVD   R2, R6
	VLD1.P 32(R0), [V4.S4, V5.S4]
	LOAD_OTHER
	VFMLA  V2.S4, V4.S4, V0.S4
	VFMLA  V3.S4, V5.S4, V1.S4
	NEXT_POSITION
	TAP
	NEXT_POSITION
	TAP
	VLD1 (R3), [V4.S4, V5.S4]
	TAP
	GATE(0, 0)
	GATE(1, 1)
	STORE
	NEXT
	RET
