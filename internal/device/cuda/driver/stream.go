//go:build cuda

package driver

import (
	"fmt"
	"time"

	"gorgonia.org/cu"
)

// Stream is a queue of work that the GPU does in order. Only events order the work of two streams.
//
// A copy reads or writes the host's memory when its turn comes, so the caller must keep that alive and leave it alone
// until then. With memory that is not pinned the call may wait for the stream, but no driver promises to.
type Stream struct {
	context *Context
	handle  cu.Stream
}

func (c *Context) NewStream() (s *Stream, err error) {
	err = c.do(func() error {
		handle, err := cu.MakeStream(cu.NonBlocking)
		if err == nil {
			s = &Stream{c, handle}
			c.own(s, func() error { return named("cuStreamDestroy", handle.Destroy()) })
		}
		return named("cuStreamCreate", err)
	})
	return s, err
}

// ToDevice copies src to the start of dst.
func (s *Stream) ToDevice(dst Memory, src []byte) {
	s.move("cuMemcpyHtoDAsync", len(src), dst, func(bytes int64) error {
		return cu.MemcpyHtoDAsync(dst.address, pointerTo(src), bytes, s.handle)
	})
}

// ToHost fills dst from the start of src.
func (s *Stream) ToHost(dst []byte, src Memory) {
	s.move("cuMemcpyDtoHAsync", len(dst), src, func(bytes int64) error {
		return cu.MemcpyDtoHAsync(pointerTo(dst), src.address, bytes, s.handle)
	})
}

// Copy copies src to the start of dst. They may not overlap.
func (s *Stream) Copy(dst, src Memory) {
	s.move("cuMemcpyDtoDAsync", src.bytes, dst, func(bytes int64) error {
		return cu.MemcpyDtoDAsync(dst.address, src.address, bytes, s.handle)
	})
}

// Fill sets every byte of dst.
func (s *Stream) Fill(dst Memory, value byte) {
	s.move("cuMemsetD8Async", dst.bytes, dst, func(bytes int64) error {
		return cu.MemsetD8Async(dst.address, value, bytes, s.handle)
	})
}

func (s *Stream) move(call string, bytes int, within Memory, f func(bytes int64) error) {
	if bytes > within.bytes {
		s.context.Fail(fmt.Errorf("%s: %d bytes do not fit in %d", call, bytes, within.bytes))
	} else if bytes > 0 {
		s.context.queue(func() error { return named(call, f(int64(bytes))) })
	}
}

// Record makes e stand for the work that is queued on s now.
func (s *Stream) Record(e *Event) {
	s.context.queue(func() error { return named("cuEventRecord", e.handle.Record(s.handle)) })
}

// Wait holds the later work of s until what e stands for now is done. The caller does not wait.
func (s *Stream) Wait(e *Event) {
	s.context.queue(func() error { return named("cuStreamWaitEvent", s.handle.Wait(e.handle, 0)) })
}

// Sync waits for the queued work. It spins, to return sooner.
func (s *Stream) Sync() error {
	return s.context.await(func() error { return named("cuStreamSynchronize", s.handle.Synchronize()) })
}

// Event stands for the work that was queued on a stream at its latest Record, and before the first for none.
type Event struct {
	context *Context
	handle  cu.Event
}

func (c *Context) NewEvent() (*Event, error) { return c.newEvent(cu.DisableTiming) }

// NewTimedEvent returns one that suits Since, and costs more.
func (c *Context) NewTimedEvent() (*Event, error) { return c.newEvent(cu.DefaultEvent) }

func (c *Context) newEvent(flags cu.EventFlags) (e *Event, err error) {
	err = c.do(func() error {
		handle, err := cu.MakeEvent(flags)
		if err == nil {
			e = &Event{c, handle}
			c.own(e, func() error { return named("cuEventDestroy", cu.DestroyEvent(&handle)) })
		}
		return named("cuEventCreate", err)
	})
	return e, err
}

// Sync waits for the event's work. It spins: a thread that slept took up to 0.4 ms to wake, which is six experts' copies.
func (e *Event) Sync() error {
	return e.context.await(func() error { return named("cuEventSynchronize", e.handle.Synchronize()) })
}

// Since waits as Sync does, and returns the GPU's time from an earlier event to this one. After a failure that is 0.
func (e *Event) Since(start *Event) (elapsed time.Duration) {
	if e.Sync() == nil {
		e.context.queue(func() (err error) {
			elapsed, err = timeBetween(start.handle, e.handle)
			return named("cuEventElapsedTime", err)
		})
	}
	return elapsed
}
