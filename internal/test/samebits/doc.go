// Package samebits has only tests. They show that every CPU computes the same bits, which is why all have one device.CPUNumerics.
// On one machine they compare its instruction sets. .ci/emulate-isa compares their digests with those of an emulated arm64.
package samebits
