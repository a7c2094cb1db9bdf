//go:build cuda

package driver

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"regexp"
	"runtime"
	"strconv"
	"unsafe"

	"gorgonia.org/cu"
)

// Module is PTX, compiled for the GPU. It lasts as long as its context.
type Module struct {
	context  *Context
	handle   cu.Module
	argBytes map[string]int // of each kernel whose only parameter is a struct
}

var (
	ptxVersion = regexp.MustCompile(`\.version\s+(\S+)`)
	ptxEntry   = regexp.MustCompile(`\.entry\s+(\w+)\s*\(\s*\.param\s+\.align\s+\d+\s+\.b8\s+\w+\[(\d+)\]\s*\)`)
)

// LoadModule has the driver compile PTX. The driver keeps the result on disk, so only the first time is slow.
func (c *Context) LoadModule(ptx string) (*Module, error) {
	m := &Module{context: c, argBytes: map[string]int{}}
	log := make([]byte, 4096)
	var pinner runtime.Pinner // cu hands the log over as a number
	pinner.Pin(&log[0])
	defer pinner.Unpin()
	err := c.do(func() (err error) {
		m.handle, err = cu.LoadDataEx(ptx, &cu.JITErrorLogBuffer{Buffer: log})
		if err != nil {
			return named("cuModuleLoadDataEx", err)
		}
		c.own(m, func() error { return named("cuModuleUnload", m.handle.Unload()) })
		return nil
	})
	if err != nil {
		gpu := c.info
		if version := ptxVersion.FindStringSubmatch(ptx); version != nil && errors.Is(err, unsupportedPTX) {
			return nil, fmt.Errorf("the NVIDIA driver, made for CUDA %d.%d, is too old for the kernels' PTX %s: update it (%w)",
				gpu.DriverVersion/1000, gpu.DriverVersion%1000/10, version[1], err)
		}
		if text, _, _ := bytes.Cut(log, []byte{0}); len(text) > 0 {
			err = fmt.Errorf("%w: %s", err, bytes.TrimSpace(text))
		}
		return nil, fmt.Errorf("loading the kernels on %s (compute capability %d.%d): %w", gpu.Name, gpu.Major, gpu.Minor, err)
	}
	for _, entry := range ptxEntry.FindAllStringSubmatch(ptx, -1) {
		m.argBytes[entry[1]], _ = strconv.Atoi(entry[2])
	}
	return m, nil
}

// Kernel is a function of a module. It has one parameter, a struct.
type Kernel struct {
	name     string
	handle   cu.Function
	argBytes int
}

func (m *Module) Kernel(name string) (*Kernel, error) {
	k := &Kernel{name: name, argBytes: m.argBytes[name]}
	err := m.context.do(func() (err error) {
		k.handle, err = m.handle.Function(name)
		if err == nil && k.argBytes == 0 {
			return errors.New("its parameters are not one struct")
		}
		return named("cuModuleGetFunction", err)
	})
	if err != nil {
		return nil, fmt.Errorf("kernel %s: %w", name, err)
	}
	return k, nil
}

// Dim is the size of a grid or a block. A Y or Z of 0 means 1.
type Dim struct{ X, Y, Z int }

// Shape is the threads of a launch.
type Shape struct{ Grid, Block Dim }

// BytesOf returns the memory of a struct of numbers, for Launch.
func BytesOf[T any](args *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(args)), unsafe.Sizeof(*args))
}

// Launch queues a kernel with a copy of args, which must be as long as its struct. With a Grid.X of 0 nothing runs.
func (s *Stream) Launch(k *Kernel, shape Shape, args []byte) {
	s.context.queue(func() error {
		if err := s.launch(k, shape, args); err != nil {
			return fmt.Errorf("kernel %s with %+v: %w", k.name, shape, err)
		}
		return nil
	})
}

func (s *Stream) launch(k *Kernel, shape Shape, args []byte) error {
	if len(args) != k.argBytes {
		return fmt.Errorf("%d bytes of arguments for a struct of %d", len(args), k.argBytes)
	}
	grid, block := shape.Grid, shape.Block
	for _, size := range [...]int{grid.X, grid.Y, grid.Z, block.X, block.Y, block.Z} {
		if size < 0 || size > math.MaxInt32 {
			return fmt.Errorf("the size %d is out of range", size)
		}
	}
	if grid.X == 0 {
		return nil
	}
	return named("cuLaunchKernel", launchKernel(k.handle, shape, s.handle, args))
}
