package main

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/node"
)

// spareHeapBytes of jobs fit in the engine's share of the heap.
const spareHeapBytes = 4 << 20

// startLocal starts a pipeline in this process, and takes the memory that the jobs hold out of the engine's budget. The
// heap's limit has no room for a large jobs file, and the garbage collector would run without pause.
func startLocal(ctx context.Context, file *gguf.File, jobsBytes int64, local node.Local) (*node.Node, error) {
	jobsBytes += jobsBytes / 4 // so that a larger heap is collected less often
	if jobsBytes < spareHeapBytes {
		jobsBytes = 0
	} else {
		debug.FreeOSMemory() // an automatic budget then finds the jobs in use, and not the file's text
	}
	if local.Engine.MemoryBytes > 0 {
		local.Engine.MemoryBytes = max(1, local.Engine.MemoryBytes-jobsBytes)
	}
	n, err := node.StartLocal(ctx, file, local)
	if jobsBytes > 0 && errors.As(err, new(*planner.TooLittleMemoryError)) {
		err = fmt.Errorf("%w, besides the %s that the input takes; add that, or give less at a time", err, memory.FormatSize(jobsBytes))
	}
	if err != nil {
		return nil, err
	}
	n.Model.TuneRuntime()
	debug.SetMemoryLimit(n.Model.Engine.Info().Budget.HeapBytes + jobsBytes)
	return n, nil
}
