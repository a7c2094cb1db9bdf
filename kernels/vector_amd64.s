#include "textflag.h"

// AVX2 twins of the loops in vector.go and delta.go. Every instruction set from AVX2 up uses them.

#define SPLAT(name, twice) \
	DATA name<>+0(SB)/8, $twice; DATA name<>+8(SB)/8, $twice; \
	DATA name<>+16(SB)/8, $twice; DATA name<>+24(SB)/8, $twice; \
	GLOBL name<>(SB), RODATA|NOPTR, $32

SPLAT(minusExpLimit, 0xc2a00000c2a00000)
SPLAT(expLimit, 0x42a0000042a00000)
SPLAT(log2E, 0x3fb8aa3b3fb8aa3b)
SPLAT(minusLn2High, 0xbf318000bf318000)
SPLAT(ln2Rest, 0x395e8083395e8083)
SPLAT(over720, 0x3ab60b613ab60b61)
SPLAT(over120, 0x3c0888893c088889)
SPLAT(over24, 0x3d2aaaab3d2aaaab)
SPLAT(over6, 0x3e2aaaab3e2aaaab)
SPLAT(half, 0x3f0000003f000000)
SPLAT(one, 0x3f8000003f800000)
SPLAT(geluLinear, 0xbfcc422abfcc422a)
SPLAT(geluCubic, 0xbd922279bd922279)
SPLAT(largestHalf, 0x477fe000477fe000)
SPLAT(minusLargestHalf, 0xc77fe000c77fe000)

// EXP replaces Y0 with e^Y0, and overwrites Y1 and Y2. VMINPS and VMAXPS pass on a NaN in their first
// operand. The bits of 1.0 are the exponent's bias.
#define EXP \
	VMOVUPS     expLimit<>(SB), Y1;          \
	VMINPS      Y0, Y1, Y0;                  \
	VMOVUPS     minusExpLimit<>(SB), Y1;     \
	VMAXPS      Y0, Y1, Y0;                  \
	VMULPS      log2E<>(SB), Y0, Y1;         \
	VROUNDPS    $0, Y1, Y1;                  \
	VFMADD231PS minusLn2High<>(SB), Y1, Y0;  \
	VFMADD231PS ln2Rest<>(SB), Y1, Y0;       \
	VMOVUPS     over720<>(SB), Y2;           \
	VFMADD213PS over120<>(SB), Y0, Y2;       \
	VFMADD213PS over24<>(SB), Y0, Y2;        \
	VFMADD213PS over6<>(SB), Y0, Y2;         \
	VFMADD213PS half<>(SB), Y0, Y2;          \
	VFMADD213PS one<>(SB), Y0, Y2;           \
	VFMADD213PS one<>(SB), Y0, Y2;           \
	VCVTPS2DQ   Y1, Y1;                      \
	VPSLLD      $23, Y1, Y1;                 \
	VPADDD      one<>(SB), Y1, Y1;           \
	VMULPS      Y1, Y2, Y0

// FOLD combines the lanes of Y4 into X4, in the order of fold.
#define FOLD(combine) \
	VEXTRACTF128 $1, Y4, X0;    \
	combine      X0, X4, X4;    \
	VPSHUFD      $0x4e, X4, X0; \
	combine      X0, X4, X4;    \
	VPSHUFD      $0xb1, X4, X0; \
	combine      X0, X4, X4

// Loops count elements in AX, up to CX.
#define NEXT \
	ADDQ $8, AX; \
	CMPQ AX, CX; \
	JLT  loop

// func dotVector(x, y []float32) float32
TEXT ·dotVector(SB), NOSPLIT, $0-52
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	MOVQ y_base+24(FP), DX
	VXORPS Y4, Y4, Y4
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y0
	VFMADD231PS (DX)(AX*4), Y0, Y4
	NEXT
	FOLD(VADDPS)
	VMOVSS X4, ret+48(FP)
	VZEROUPPER
	RET

// func scaleByVector(dst, x, weights []float32, factor float32)
TEXT ·scaleByVector(SB), NOSPLIT, $0-76
	MOVQ dst_base+0(FP), DI
	MOVQ x_base+24(FP), SI
	MOVQ x_len+32(FP), CX
	MOVQ weights_base+48(FP), DX
	VBROADCASTSS factor+72(FP), Y1
	XORL AX, AX
loop:
	VMULPS (SI)(AX*4), Y1, Y0
	VMULPS (DX)(AX*4), Y0, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func addScaledVector(dst, x []float32, factor float32)
TEXT ·addScaledVector(SB), NOSPLIT, $0-52
	MOVQ dst_base+0(FP), DI
	MOVQ x_base+24(FP), SI
	MOVQ x_len+32(FP), CX
	VBROADCASTSS factor+48(FP), Y1
	XORL AX, AX
loop:
	VMOVUPS (DI)(AX*4), Y0
	VFMADD231PS (SI)(AX*4), Y1, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func addProductVector(dst, x, y []float32)
TEXT ·addProductVector(SB), NOSPLIT, $0-72
	MOVQ dst_base+0(FP), DI
	MOVQ x_base+24(FP), SI
	MOVQ x_len+32(FP), CX
	MOVQ y_base+48(FP), DX
	XORL AX, AX
loop:
	VMOVUPS (DI)(AX*4), Y0
	VMOVUPS (DX)(AX*4), Y1
	VFMADD231PS (SI)(AX*4), Y1, Y0
	VMOVUPS Y0, (DI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func clampVector(x []float32, low, high float32)
TEXT ·clampVector(SB), NOSPLIT, $0-32
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	VBROADCASTSS low+24(FP), Y2
	VBROADCASTSS high+28(FP), Y1
	XORL AX, AX
loop:
	VMINPS (SI)(AX*4), Y1, Y0
	VMAXPS Y0, Y2, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func expVector(x []float32)
TEXT ·expVector(SB), NOSPLIT, $0-24
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y0
	EXP
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func scaleVector(x []float32, factor float32)
TEXT ·scaleVector(SB), NOSPLIT, $0-28
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	VBROADCASTSS factor+24(FP), Y1
	XORL AX, AX
loop:
	VMULPS (SI)(AX*4), Y1, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func swiGLUVector(gate, up []float32)
TEXT ·swiGLUVector(SB), NOSPLIT, $0-48
	MOVQ gate_base+0(FP), SI
	MOVQ gate_len+8(FP), CX
	MOVQ up_base+24(FP), DX
	VXORPS Y4, Y4, Y4
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y3
	VSUBPS Y3, Y4, Y0
	EXP
	VADDPS one<>(SB), Y0, Y0
	VMULPS (DX)(AX*4), Y3, Y3
	VDIVPS Y0, Y3, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func halvesVector(dst []uint16, x []float32)
TEXT ·halvesVector(SB), NOSPLIT, $0-48
	MOVQ dst_base+0(FP), DI
	MOVQ x_base+24(FP), SI
	MOVQ x_len+32(FP), CX
	VMOVUPS largestHalf<>(SB), Y1
	VMOVUPS minusLargestHalf<>(SB), Y2
	XORL AX, AX
loop:
	VMINPS (SI)(AX*4), Y1, Y0
	VMAXPS Y0, Y2, Y0
	VCVTPS2PH $0, Y0, (DI)(AX*2)
	NEXT
	VZEROUPPER
	RET

// func rotateVector(x, angles []float32)
TEXT ·rotateVector(SB), NOSPLIT, $0-48
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	MOVQ angles_base+24(FP), DX
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y0
	VMOVSLDUP (DX)(AX*4), Y1 // cosines
	VMOVSHDUP (DX)(AX*4), Y2 // sines
	VPERMILPS $0xb1, Y0, Y3
	VMULPS Y2, Y3, Y3
	VFMADDSUB231PS Y1, Y0, Y3
	VMOVUPS Y3, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func geGLUVector(gate, up []float32)
TEXT ·geGLUVector(SB), NOSPLIT, $0-48
	MOVQ gate_base+0(FP), SI
	MOVQ gate_len+8(FP), CX
	MOVQ up_base+24(FP), DX
	VMOVUPS geluCubic<>(SB), Y4
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y3
	VMULPS Y3, Y3, Y0
	VFMADD213PS geluLinear<>(SB), Y4, Y0
	VMULPS Y3, Y0, Y0
	EXP
	VADDPS one<>(SB), Y0, Y0
	VMULPS (DX)(AX*4), Y3, Y3
	VDIVPS Y0, Y3, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func geluVector(x []float32, series *[5]float32)
TEXT ·geluVector(SB), NOSPLIT, $0-32
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	MOVQ series+24(FP), DX
	VBROADCASTSS (DX), Y5
	VBROADCASTSS 4(DX), Y6
	VBROADCASTSS 8(DX), Y7
	VBROADCASTSS 12(DX), Y8
	VBROADCASTSS 16(DX), Y9
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y3
	VMULPS Y3, Y3, Y4
	VMOVAPS Y5, Y0
	VFMADD213PS Y6, Y4, Y0
	VFMADD213PS Y7, Y4, Y0
	VFMADD213PS Y8, Y4, Y0
	VFMADD213PS Y9, Y4, Y0
	VMULPS Y3, Y0, Y0
	EXP
	VADDPS one<>(SB), Y0, Y0
	VDIVPS Y0, Y3, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func squaredReLUVector(x []float32)
TEXT ·squaredReLUVector(SB), NOSPLIT, $0-24
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	VXORPS Y4, Y4, Y4
	XORL AX, AX
loop:
	VMAXPS (SI)(AX*4), Y4, Y0
	VMULPS Y0, Y0, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// GATE stores Y3 times the sigmoid of gates in x. Y4 must be zero.
#define GATE(gates) \
	VSUBPS  gates, Y4, Y0;      \
	EXP;                        \
	VADDPS  one<>(SB), Y0, Y0;  \
	VDIVPS  Y0, Y3, Y0;         \
	VMOVUPS Y0, (SI)(AX*4)

// func gateVector(x, gates []float32)
TEXT ·gateVector(SB), NOSPLIT, $0-48
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	MOVQ gates_base+24(FP), DX
	VXORPS Y4, Y4, Y4
	XORL AX, AX
loop:
	VMOVUPS (SI)(AX*4), Y3
	GATE((DX)(AX*4))
	NEXT
	VZEROUPPER
	RET

// func softcapVector(x []float32, limit, factor float32)
TEXT ·softcapVector(SB), NOSPLIT, $0-32
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	VBROADCASTSS limit+24(FP), Y5
	VBROADCASTSS factor+28(FP), Y6
	VMOVUPS one<>(SB), Y4
	XORL AX, AX
loop:
	VMULPS (SI)(AX*4), Y6, Y0
	EXP
	VSUBPS Y0, Y4, Y3
	VMULPS Y5, Y3, Y3
	VADDPS Y0, Y4, Y0
	VDIVPS Y0, Y3, Y0
	VMOVUPS Y0, (SI)(AX*4)
	NEXT
	VZEROUPPER
	RET

// func convolveVector(x, history, weights, bias []float32)
TEXT ·convolveVector(SB), NOSPLIT, $0-96
	MOVQ x_base+0(FP), SI
	MOVQ x_len+8(FP), CX
	MOVQ history_base+24(FP), DI
	MOVQ weights_base+48(FP), DX
	MOVQ bias_base+72(FP), R9
	LEAQ (DX)(CX*4), R8 // the second tap
	VXORPS Y4, Y4, Y4
	VXORPS Y5, Y5, Y5 // the bias
	XORL AX, AX
loop:
	TESTQ R9, R9
	JEQ taps
	VMOVUPS (R9)(AX*4), Y5
taps:
	VMOVUPS (DI), Y3
	VMOVUPS (DI)(CX*4), Y0
	VMOVUPS (DI)(CX*8), Y1
	VMOVUPS (SI)(AX*4), Y2
	VMOVUPS Y0, (DI)
	VMOVUPS Y1, (DI)(CX*4)
	VMOVUPS Y2, (DI)(CX*8)
	VFMADD132PS (DX)(AX*4), Y5, Y3
	VFMADD231PS (R8), Y0, Y3
	VFMADD231PS (R8)(CX*4), Y1, Y3
	VFMADD231PS (R8)(CX*8), Y2, Y3
	GATE(Y3)
	ADDQ $32, DI
	ADDQ $32, R8
	NEXT
	VZEROUPPER
	RET
