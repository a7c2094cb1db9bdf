package main

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice/sluice/kernels/internal/layout"
)

// tileVectorBytes is the size of one 32-bit lane for each row of a tile.
const tileVectorBytes = 4 * layout.TileRows

// file collects the assembly of one instruction set.
type file struct {
	target
	functions []string
	bodies    []string // of the functions
	constants []pattern
	macros    []string
	text      bytes.Buffer

	// The function being written.
	lines  []string
	taken  int               // vector registers
	pinned map[uint32]string // constants that have a register

	borrowed   []string // registers that may hold constants for a while
	inBorrowed []pattern
}

// pattern is a constant: 16 bytes, which repeat to fill a vector.
type pattern [4]uint32

func newFile(t target) *file { return &file{target: t} }

func (f *file) op(name string, operands ...string) {
	f.lines = append(f.lines, strings.TrimSpace(name+" "+strings.Join(operands, ", ")))
}

// asm writes one line.
func (f *file) asm(format string, args ...any) { f.op(fmt.Sprintf(format, args...)) }

func (f *file) label(name string) { f.lines = append(f.lines, name+":") }

// function writes a routine whose body finds its *call in BX or R0, and returns its name. Types whose routines
// are the same share the first one.
func (f *file) function(name string, body func()) string {
	name += "_" + f.name
	f.lines, f.taken, f.pinned = nil, 0, map[uint32]string{}
	body()
	enter, leave := "MOVQ arg+0(FP), BX", "VZEROUPPER; RET"
	if f.isNEON() {
		enter, leave = "MOVD arg+0(FP), R0", "RET"
	}
	text := bytes.NewBufferString("\t" + enter + "\n")
	for _, value := range f.constants {
		if register, ok := f.pinned[value[0]]; ok && value == splat(value[0]) {
			fmt.Fprintf(text, "\tVMOVUPS %s, %s\n", f.patternInMemory(value), register)
		}
	}
	for _, line := range append(f.lines, leave) {
		if !strings.HasSuffix(line, ":") {
			line = "\t" + line
		}
		fmt.Fprintln(text, line)
	}
	index := intern(&f.bodies, text.String())
	if index == len(f.functions) {
		f.functions = append(f.functions, name)
		fmt.Fprintf(&f.text, "\nTEXT ·%s(SB), NOSPLIT, $0-8\n%s", name, text)
	}
	return f.functions[index]
}

// macro writes body as a call of a macro that takes the offsets. Bodies of equal text share one, which
// keeps unrolled loops short.
func (f *file) macro(body func(offsets []string), offsets ...int) {
	parameters, arguments := make([]string, len(offsets)), make([]string, len(offsets))
	for i, offset := range offsets {
		parameters[i], arguments[i] = "o"+strconv.Itoa(i), strconv.Itoa(offset)
	}
	start := len(f.lines)
	body(parameters)
	if len(f.lines) == start {
		return
	}
	text := "(" + strings.Join(parameters, ", ") + ") \\\n\t" + strings.Join(f.lines[start:], "; \\\n\t")
	f.lines = append(f.lines[:start], fmt.Sprintf("M%d(%s)", intern(&f.macros, text), strings.Join(arguments, ", ")))
}

// oneLine joins what body writes, so that an unrolled block has a line for each group.
func (f *file) oneLine(body func()) {
	start := len(f.lines)
	body()
	f.lines = append(f.lines[:start], strings.Join(f.lines[start:], "; "))
}

func intern[T comparable](list *[]T, value T) int {
	if !slices.Contains(*list, value) {
		*list = append(*list, value)
	}
	return slices.Index(*list, value)
}

// tileVectors is the number of vectors that cover a tile's rows.
func (f *file) tileVectors() int { return tileVectorBytes / f.vectorBytes }

func (f *file) free() int { return f.registers - f.taken - len(f.pinned) }

func (f *file) register(number int) string {
	return map[int]string{32: "Y", 64: "Z"}[f.vectorBytes] + strconv.Itoa(number)
}

// take reserves n vector registers for the rest of the function.
func (f *file) take(n int) []string {
	if n > f.free() {
		panic("out of vector registers")
	}
	names := make([]string, n)
	for i := range names {
		names[i] = f.register(f.taken)
		f.taken++
	}
	return names
}

// constant returns an operand with value in every lane: a register while any is free, then memory.
func (f *file) constant(value uint32) string {
	f.inMemory(value)
	if _, ok := f.pinned[value]; !ok {
		if f.free() == 0 {
			return f.pattern(splat(value))
		}
		f.pinned[value] = f.register(f.registers - 1 - len(f.pinned)) // from the top, so that kernels share macros
	}
	return f.pinned[value]
}

// pattern returns an operand with value: a borrowed register while there is one, then memory.
func (f *file) pattern(value pattern) string {
	memory := f.patternInMemory(value)
	if i := slices.Index(f.inBorrowed, value); i >= 0 {
		return f.borrowed[i]
	}
	if len(f.inBorrowed) == len(f.borrowed) {
		return memory
	}
	register := f.borrowed[intern(&f.inBorrowed, value)]
	f.op("VMOVUPS", memory, register)
	return register
}

// borrowForConstants lets body, which must not branch, keep constants in registers.
func (f *file) borrowForConstants(registers []string, body func()) {
	f.borrowed = registers
	body()
	f.borrowed, f.inBorrowed = nil, nil
}

func splat(value uint32) pattern { return pattern{value, value, value, value} }

func (f *file) inMemory(value uint32) string { return f.patternInMemory(splat(value)) }

func (f *file) patternInMemory(value pattern) string {
	return fmt.Sprintf("constants<>+%d(SB)", intern(&f.constants, value)*f.vectorBytes)
}

// logic writes VPAND, VPOR or VPXOR, which AVX-512 spells with a lane size.
func (f *file) logic(name string, operands ...string) {
	if f.vectorBytes == 64 {
		name += "D"
	}
	f.op(name, operands...)
}

func (f *file) zero(register string) { f.logic("VPXOR", register, register, register) }

func (f *file) bytes() []byte {
	out := bytes.NewBufferString(header + "#include \"go_asm.h\"\n#include \"textflag.h\"\n\n")
	if f.isNEON() {
		out.WriteString("#include \"neon_arm64.h\"\n")
	} else {
		f.writeConstants(out)
	}
	for i, text := range f.macros {
		fmt.Fprintf(out, "\n#define M%d%s\n", i, text)
	}
	return append(out.Bytes(), f.text.Bytes()...)
}

func (f *file) writeConstants(out *bytes.Buffer) {
	out.WriteString("#define PATTERN(at, low, high)")
	for i := 0; i < f.vectorBytes; i += 8 {
		fmt.Fprintf(out, " \\\n\tDATA constants<>+(at+%d)(SB)/8, $%s;", i, [...]string{"low", "high"}[i/8%2])
	}
	out.WriteString("\n\n")
	for i, value := range f.constants {
		fmt.Fprintf(out, "PATTERN(%d, 0x%08x%08x, 0x%08x%08x)\n", i*f.vectorBytes, value[1], value[0], value[3], value[2])
	}
	fmt.Fprintf(out, "GLOBL constants<>(SB), RODATA|NOPTR, $%d\n", len(f.constants)*f.vectorBytes)
}

func immediate(n int) string { return "$" + strconv.Itoa(n) }

// at addresses base + offset + more, where offset may be a macro's parameter.
func at(offset string, more int, base string) string {
	if more == 0 {
		return offset + "(" + base + ")"
	}
	return fmt.Sprintf("(%s+%d)(%s)", offset, more, base)
}

// field addresses a field of the call.
func field(name string, more int) string { return at("call_"+name, more, "BX") }
