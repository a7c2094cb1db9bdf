// Package encoder runs bidirectional transformers on the CPU: [Text] for embeddings and reranking, and [Vision] for pictures.
//
// Both are small specs over one transformer. They are made from a file's header, which tells their memory, and hold none
// until they are loaded. An input's result has the same bits alone, among others, and on any number of threads.
// One goroutine at a time uses an encoder.
package encoder

import (
	"context"
	"errors"

	"github.com/sluice/sluice/kernels"
)

// Threads does an encoder's work. The CPU device is one. Other work may use the threads between two calls of RunTasks,
// each of which takes milliseconds.
type Threads interface {
	Threads() int
	// RunTasks calls do for each task from 0 up to tasks, and returns once all have ended. No two calls use a core at once.
	RunTasks(tasks int, do func(core *kernels.Core, task int))
}

// ErrInput marks an input that the encoder cannot take.
var ErrInput = errors.New("bad input")

var errNotLoaded = errors.New("the encoder is not loaded")

// encoder is what Text and Vision share.
type encoder struct {
	transformer
	weights *weights
	scratch scratch
}

// WeightBytes is the memory that Load takes.
func (e *encoder) WeightBytes() int64 { return int64(e.weights.bytes) }

// Load reads the weights, unless they are loaded. The file must still be open.
func (e *encoder) Load(ctx context.Context) error { return e.weights.load(ctx) }

// FreeScratch gives back the scratch memory, until the next input.
func (e *encoder) FreeScratch() error { return e.scratch.free() }

// Unload gives back the weights' memory and the scratch memory. The encoder can be loaded again.
func (e *encoder) Unload() error { return errors.Join(e.weights.unload(), e.scratch.free()) }
