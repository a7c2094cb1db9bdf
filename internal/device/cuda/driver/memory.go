//go:build cuda

package driver

import (
	"fmt"
	"unsafe"

	"gorgonia.org/cu"
)

// Memory is a run of bytes on the GPU. Like a slice, it is a view. The zero value is a null pointer.
type Memory struct {
	address cu.DevicePtr
	bytes   int
}

func (m Memory) Len() int { return m.bytes }

// Address is for tables of pointers that kernels read.
func (m Memory) Address() uint64 { return uint64(m.address) }

// Slice is m[from:to], and panics as that would.
func (m Memory) Slice(from, to int) Memory {
	if from < 0 || to < from || to > m.bytes {
		panic(fmt.Sprintf("cuda: [%d:%d] of %d bytes", from, to, m.bytes))
	}
	return Memory{m.address + cu.DevicePtr(from), to - from}
}

// FreeBytes returns how much of the GPU's memory no process holds.
func (c *Context) FreeBytes() (free int64, err error) {
	err = c.do(func() (err error) {
		free, _, err = cu.MemInfo()
		return named("cuMemGetInfo", err)
	})
	return free, err
}

// HeldBytes returns the sum of what Alloc has given and Free has not taken back.
func (c *Context) HeldBytes() int64 { return c.heldBytes.Load() }

// Alloc takes memory on the GPU, aligned to 256 bytes and not cleared. Running out leaves the context usable.
func (c *Context) Alloc(bytes int) (Memory, error) {
	if bytes == 0 {
		return Memory{}, nil
	}
	var m Memory
	err := c.do(func() error {
		address, err := cu.MemAlloc(int64(bytes))
		if err != nil {
			call := fmt.Sprintf("cuMemAlloc of %d bytes of VRAM", bytes)
			if free, total, err := cu.MemInfo(); err == nil {
				call += fmt.Sprintf(", with %d of %d free", free, total)
			}
			return named(call, err)
		}
		m = Memory{address, bytes}
		c.heldBytes.Add(int64(bytes))
		c.own(m, afterQueuedWork("cuMemFree", func() error {
			c.heldBytes.Add(-int64(bytes))
			return cu.MemFree(address)
		}))
		return nil
	})
	return m, err
}

// Free waits for the work on all streams, and gives back what Alloc returned.
func (c *Context) Free(m Memory) error {
	if m == (Memory{}) {
		return nil
	}
	return c.release("VRAM", m)
}

// registered is the key by which a context owns memory that Pin was given.
type registered unsafe.Pointer

// AllocPinned takes host memory, not cleared, that streams copy from and to without holding up the caller.
// It must not be touched after Close.
func (c *Context) AllocPinned(bytes int) (memory []byte, err error) {
	err = c.do(func() (err error) {
		memory, err = hostAlloc(bytes)
		if err != nil {
			return named(fmt.Sprintf("cuMemHostAlloc of %d bytes of pinned RAM", bytes), err)
		}
		start := pointerTo(memory)
		c.own(start, afterQueuedWork("cuMemFreeHost", func() error { return cu.MemFreeHost(start) }))
		return nil
	})
	return memory, err
}

// AddressOf returns where kernels find memory from AllocPinned. With CUDA's unified addressing that is the host's address.
func AddressOf(pinned []byte) uint64 { return uint64(uintptr(pointerTo(pinned))) }

// Pin makes existing memory act like that of AllocPinned. All its pages become resident, and must stay mapped until
// Unpin or Close. Two pinned ranges may not overlap, and one copy may not span two.
func (c *Context) Pin(memory []byte) error {
	return c.do(func() error {
		if err := hostRegister(memory); err != nil {
			return named(fmt.Sprintf("cuMemHostRegister of %d bytes of RAM", len(memory)), err)
		}
		start := pointerTo(memory)
		c.own(registered(start), afterQueuedWork("cuMemHostUnregister", func() error { return hostUnregister(start) }))
		return nil
	})
}

// Unpin waits for the work on all streams, and undoes Pin.
func (c *Context) Unpin(memory []byte) error {
	return c.release("pinned RAM", registered(pointerTo(memory)))
}

// afterQueuedWork makes free wait, which the driver mostly does by itself but does not promise.
func afterQueuedWork(call string, free func() error) func() error {
	return func() error {
		if err := cu.Synchronize(); err != nil {
			return named("cuCtxSynchronize", err)
		}
		return named(call, free())
	}
}
