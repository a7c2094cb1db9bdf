#include "textflag.h"

// AVX2 twins of packPlain.

// TRANSPOSE turns four 32-bit units of the eight rows from R10 on into four vectors at to(R12), and
// moves R10 past those rows. R8 is a row's size, and R9 three times that.
#define TRANSPOSE(to) \
	LEAQ        (R10)(R8*4), R11;          \
	VMOVDQU     (R10), X0;                 \
	VMOVDQU     (R10)(R8*1), X1;           \
	VMOVDQU     (R10)(R8*2), X2;           \
	VMOVDQU     (R10)(R9*1), X3;           \
	VINSERTI128 $1, (R11), Y0, Y0;         \
	VINSERTI128 $1, (R11)(R8*1), Y1, Y1;   \
	VINSERTI128 $1, (R11)(R8*2), Y2, Y2;   \
	VINSERTI128 $1, (R11)(R9*1), Y3, Y3;   \
	LEAQ        (R11)(R8*4), R10;          \
	VPUNPCKLDQ  Y1, Y0, Y4;                \
	VPUNPCKHDQ  Y1, Y0, Y5;                \
	VPUNPCKLDQ  Y3, Y2, Y6;                \
	VPUNPCKHDQ  Y3, Y2, Y7;                \
	VPUNPCKLQDQ Y6, Y4, Y0;                \
	VPUNPCKHQDQ Y6, Y4, Y1;                \
	VPUNPCKLQDQ Y7, Y5, Y2;                \
	VPUNPCKHQDQ Y7, Y5, Y3;                \
	VMOVDQU     Y0, to(R12);               \
	VMOVDQU     Y1, (to+64)(R12);          \
	VMOVDQU     Y2, (to+128)(R12);         \
	VMOVDQU     Y3, (to+192)(R12)

// FOUR moves a unit of the four rows from R10 on to R12, and moves both past them.
#define FOUR(load, store, size) \
	load  (R10), AX;         \
	store AX, (R12);         \
	load  (R10)(R8*1), AX;   \
	store AX, size(R12);     \
	load  (R10)(R8*2), AX;   \
	store AX, (2*size)(R12); \
	load  (R10)(R9*1), AX;   \
	store AX, (3*size)(R12); \
	LEAQ  (R10)(R8*4), R10;  \
	ADDQ  $(4*size), R12

#define SIXTEEN(load, store, size) \
	FOUR(load, store, size); \
	FOUR(load, store, size); \
	FOUR(load, store, size); \
	FOUR(load, store, size)

// AHEAD fetches a line of the next tile's rows. They are out of cache, and the processor cannot foresee 16 strided
// rows. Few fetches can be under way at once, so they are spread over the work.
#define AHEAD(line) PREFETCHT0 (64*line)(SI)(R13*1)

// EXCHANGE swaps the bits of y that are in the mask Y2 with those Y3 places above them.
#define EXCHANGE(y) \
	VPSRLVD Y3, y, Y4;  \
	VPXOR   y, Y4, Y4;  \
	VPAND   Y2, Y4, Y4; \
	VPXOR   Y4, y, y;   \
	VPSLLVD Y3, Y4, Y4; \
	VPXOR   Y4, y, y

// Each block is put together on the stack, and then stored past the cache. That spares reading what dst held before.
//
// func interleaveVector(dst, src *byte, rowBytes, blockBytes, transposed, transposedBytes int, units []unit, exchanges []exchange)
TEXT ·interleaveVector(SB), 0, $4160-96
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ rowBytes+16(FP), R8
	LEAQ (R8)(R8*2), R9
	XORL BX, BX // the block's offset in a row
	LEAQ 63(SP), R14
	ANDQ $-64, R14
block:
	MOVQ units_base+48(FP), DX
	MOVQ units_len+56(FP), CX
unit:
	MOVQ (DX), R12
	LEAQ (R12)(BX*1), AX
	LEAQ (SI)(AX*1), R10
	LEAQ (AX)(R8*1), R13
	SHLQ $4, R13
	SHLQ $4, R12
	ADDQ R14, R12
	AHEAD(0)
	CMPQ 8(DX), $4
	JLE  single
	AHEAD(1)
	TRANSPOSE(0)
	AHEAD(2)
	AHEAD(3)
	TRANSPOSE(32)
next:
	ADDQ $16, DX
	DECQ CX
	JNZ  unit

	MOVQ transposedBytes+40(FP), R10
	SHRQ $2, R10
	JZ   store
	MOVQ transposed+32(FP), AX
	SHLQ $4, AX
transpose:
	VMOVDQU (R14)(AX*1), Y0
	VMOVDQU 32(R14)(AX*1), Y1
	MOVQ    exchanges_base+72(FP), DX
	MOVQ    exchanges_len+80(FP), CX
exchange:
	VPBROADCASTD (DX), Y2
	VPBROADCASTD 4(DX), Y3
	EXCHANGE(Y0)
	EXCHANGE(Y1)
	ADDQ         $8, DX
	DECQ         CX
	JNZ          exchange
	VMOVDQU      Y0, (R14)(AX*1)
	VMOVDQU      Y1, 32(R14)(AX*1)
	ADDQ         $64, AX
	DECQ         R10
	JNZ          transpose
store:
	MOVQ  blockBytes+24(FP), CX // now counts 16 bytes
	ADDQ  CX, BX
	MOVQ  R14, R12
	TESTQ $16, DI
	JZ    wide
narrow:
	VMOVDQU  (R12), X0
	VMOVNTDQ X0, (DI)
	ADDQ     $16, R12
	ADDQ     $16, DI
	DECQ     CX
	JZ       stored
wide:
	CMPQ     CX, $1
	JEQ      narrow
	VMOVDQU  (R12), Y0
	VMOVNTDQ Y0, (DI)
	ADDQ     $32, R12
	ADDQ     $32, DI
	SUBQ     $2, CX
	JNZ      wide
stored:
	CMPQ BX, R8
	JLT  block
	SFENCE
	VZEROUPPER
	RET
single:
	JEQ  word
	CMPQ 8(DX), $2
	JEQ  half
	SIXTEEN(MOVBLZX, MOVB, 1)
	JMP  next
half:
	SIXTEEN(MOVWLZX, MOVW, 2)
	JMP  next
word:
	SIXTEEN(MOVL, MOVL, 4)
	JMP  next

// ROWS loads eight halves of the row at R10, and of the row eight further down, and moves to the next.
#define ROWS(x, y) \
	VMOVDQU     (R10), x;              \
	VINSERTI128 $1, (R10)(R8*8), y, y; \
	ADDQ        R8, R10

// ZIP interleaves the low halves of a and b into low, and the high halves into high.
#define ZIP(lows, highs, a, b, low, high) \
	lows  b, a, low; \
	highs b, a, high

// COLUMNS finishes two columns, and stores them at to(DI).
#define COLUMNS(a, b, to) \
	ZIP(VPUNPCKLQDQ, VPUNPCKHQDQ, a, b, Y8, Y9); \
	VMOVDQU Y8, to(DI);                          \
	VMOVDQU Y9, (to+32)(DI)

// func interleaveHalvesVector(dst, src *byte, rowBytes int)
TEXT ·interleaveHalvesVector(SB), NOSPLIT, $0-24
	MOVQ dst+0(FP), DI
	MOVQ src+8(FP), SI
	MOVQ rowBytes+16(FP), R8
	LEAQ (SI)(R8*1), CX
loop:
	MOVQ SI, R10
	ROWS(X0, Y0)
	ROWS(X1, Y1)
	ROWS(X2, Y2)
	ROWS(X3, Y3)
	ROWS(X4, Y4)
	ROWS(X5, Y5)
	ROWS(X6, Y6)
	ROWS(X7, Y7)
	ZIP(VPUNPCKLWD, VPUNPCKHWD, Y0, Y1, Y8, Y9)
	ZIP(VPUNPCKLWD, VPUNPCKHWD, Y2, Y3, Y10, Y11)
	ZIP(VPUNPCKLWD, VPUNPCKHWD, Y4, Y5, Y12, Y13)
	ZIP(VPUNPCKLWD, VPUNPCKHWD, Y6, Y7, Y14, Y15)
	ZIP(VPUNPCKLDQ, VPUNPCKHDQ, Y8, Y10, Y0, Y1)
	ZIP(VPUNPCKLDQ, VPUNPCKHDQ, Y9, Y11, Y2, Y3)
	ZIP(VPUNPCKLDQ, VPUNPCKHDQ, Y12, Y14, Y4, Y5)
	ZIP(VPUNPCKLDQ, VPUNPCKHDQ, Y13, Y15, Y6, Y7)
	COLUMNS(Y0, Y4, 0)
	COLUMNS(Y1, Y5, 64)
	COLUMNS(Y2, Y6, 128)
	COLUMNS(Y3, Y7, 192)
	ADDQ $256, DI
	ADDQ $16, SI
	CMPQ SI, CX
	JLT  loop
	VZEROUPPER
	RET
