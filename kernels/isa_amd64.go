package kernels

import "github.com/klauspost/cpuid/v2"

func vectorISAs() []ISA {
	if !cpuid.CPU.Supports(cpuid.AVX2, cpuid.FMA3, cpuid.F16C) {
		return nil
	}
	isas := []ISA{AVX2}
	if cpuid.CPU.Supports(cpuid.AVXVNNI) {
		isas = append(isas, AVXVNNI)
	}
	if cpuid.CPU.Supports(cpuid.AVX512F, cpuid.AVX512BW, cpuid.AVX512VNNI) {
		isas = append(isas, AVX512VNNI)
	}
	return isas
}
