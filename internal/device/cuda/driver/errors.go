//go:build cuda

package driver

import (
	"errors"
	"fmt"
	"reflect"

	"gorgonia.org/cu"
)

// Causes that errors.Is finds in this package's errors.
var (
	ErrNoDriver          = errors.New("no usable NVIDIA driver was found")
	ErrNoGPU             = errors.New("the NVIDIA driver finds no GPU: check nvidia-smi and CUDA_VISIBLE_DEVICES")
	ErrOutOfMemory error = outOfMemory
	ErrClosed            = errors.New("the GPU has been closed")
)

// named puts the call before the cause of its failure, in the driver's words, of which cu has only some.
func named(call string, err error) error {
	if err == nil {
		return nil
	}
	if code := reflect.ValueOf(err); code.Type() == reflect.TypeOf(cu.Success) {
		err = result(code.Int())
	}
	return fmt.Errorf("%s: %w", call, err)
}
