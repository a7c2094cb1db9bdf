//go:build cuda

// Package driver is a thin, safe layer over the CUDA driver. It loads the driver when a GPU is opened, so a program
// that has it also starts on a machine without one.
//
// Everything may be called from any goroutine. Calls that queue work on a stream return no error. Their first failure
// sticks to the context, as a fault on the device does: later work is dropped, and Err and every Sync return it.
package driver

import (
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"

	"gorgonia.org/cu"
)

// Context is an open GPU. It owns all that is made from it.
type Context struct {
	info      Info
	failure   atomic.Pointer[error]
	heldBytes atomic.Int64

	life   sync.RWMutex // calls share it, and Close takes it alone
	handle cu.CUContext
	closed bool

	mu    sync.Mutex
	owned map[any]func() error // how to free each thing
}

// Open starts using a GPU. It is given by its index, its UUID, or "GPU-" and the start of its UUID. "" is the first.
func Open(gpu string) (*Context, error) {
	gpus, err := listGPUs()
	if err != nil {
		return nil, err
	}
	info, err := choose(gpus, gpu)
	if err != nil {
		return nil, err
	}
	device, err := cu.GetDevice(info.Index)
	if err != nil {
		return nil, named("cuDeviceGet", err)
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := device.MakeContext(cu.SchedAuto)
	if err != nil {
		return nil, named(fmt.Sprintf("opening GPU %d (%s): cuCtxCreate", info.Index, info.Name), err)
	}
	return &Context{info: info, handle: handle, owned: map[any]func() error{}}, nil
}

func (c *Context) Info() Info { return c.info }

// Err returns the first failure of queued work that has been seen. After one, the context can only be closed.
func (c *Context) Err() error {
	if failure := c.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// Close waits for queued work, and frees all that was made from the context, pinned memory included.
// It does not repeat Err.
func (c *Context) Close() error {
	c.life.Lock()
	defer c.life.Unlock()
	if c.closed {
		return nil
	}
	c.closed = true
	return c.onThread(func() error {
		var errs []error
		// After a fault the driver refuses every call but the last, which frees everything.
		if cu.Synchronize() == nil {
			for _, free := range c.owned {
				errs = append(errs, free())
			}
		}
		clear(c.owned)
		c.heldBytes.Store(0)
		return errors.Join(append(errs, named("cuCtxDestroy", c.handle.Destroy()))...)
	})
}

// onThread runs f on a thread to which the context is bound.
func (c *Context) onThread(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if err := cu.SetCurrentContext(c.handle); err != nil {
		return named("cuCtxSetCurrent", err)
	}
	return f()
}

// do runs f, which calls the driver, unless the context is closed.
func (c *Context) do(f func() error) error {
	c.life.RLock()
	defer c.life.RUnlock()
	if c.closed {
		return ErrClosed
	}
	return c.onThread(f)
}

// queue is do for a call that queues work.
func (c *Context) queue(f func() error) {
	if c.Err() == nil {
		c.Fail(c.do(f))
	}
}

// await is do for a call that waits for queued work. It returns Err.
func (c *Context) await(f func() error) error {
	err := c.do(f)
	if err == nil && c.Err() != nil {
		// Events may have been dropped since the failure. Callers still count on their buffers being free now.
		err = c.do(func() error { return named("cuCtxSynchronize", cu.Synchronize()) })
	}
	c.Fail(err)
	return c.Err()
}

// Fail makes err, unless it is nil, what Err returns if nothing has failed yet.
func (c *Context) Fail(err error) {
	if err != nil {
		failure := err // so that err stays off the heap when it is nil
		c.failure.CompareAndSwap(nil, &failure)
	}
}

// own notes how to free a thing. It is called inside do.
func (c *Context) own(thing any, free func() error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.owned[thing] = free
}

// release frees a thing, unless Close has done so.
func (c *Context) release(kind string, thing any) error {
	err := c.do(func() error {
		c.mu.Lock()
		free := c.owned[thing]
		delete(c.owned, thing)
		c.mu.Unlock()
		if free == nil {
			return fmt.Errorf("this %s is freed already, or is not whole", kind)
		}
		return free()
	})
	if errors.Is(err, ErrClosed) {
		return nil
	}
	return err
}
