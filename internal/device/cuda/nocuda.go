//go:build !cuda

package cuda

import (
	"errors"

	"github.com/sluice/sluice/internal/device"
)

// Built returns nil if this program can open a GPU, and otherwise how to build one that can.
func Built() error {
	return errors.New("this build of sluice has no CUDA device: build one with 'go build -tags cuda ./cmd/sluice', " +
		"which needs a C compiler and the headers of CUDA 12 (see docs/gpu-build.md)")
}

// Open fails, since this build has no CUDA.
func Open(string, int) (device.Card, error) { return nil, Built() }
