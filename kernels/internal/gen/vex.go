package main

import (
	"fmt"
	"strconv"
)

// The opcodes of VNNI's products of bytes and of words.
const (
	vpdpbusd = 0x50
	vpdpwssd = 0x52
)

// vexDot writes such a product as AVX-VNNI encodes it. Go's assembler knows only the AVX-512 form.
func (f *file) vexDot(opcode uint32, signed, unsigned, sum string) {
	number := func(register string) uint32 {
		n, _ := strconv.Atoi(register[1:])
		return uint32(n)
	}
	rm, vvvv, reg := number(signed), number(unsigned), number(sum)
	prefix := 0xc4 | (0xe2^reg>>3<<7^rm>>3<<5)<<8 | (0x7d^vvvv<<3)<<16 | opcode<<24
	f.op("LONG", fmt.Sprintf("$0x%08x; BYTE $0x%02x", prefix, 0xc0|reg&7<<3|rm&7))
}
