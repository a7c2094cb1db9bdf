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

// spareHeapBytes of input fit in the engine's share of the heap.
const spareHeapBytes = 4 << 20

// startLocal starts a pipeline in this process. The memory for reading a large input comes out of the engine's budget.
func startLocal(ctx context.Context, file *gguf.File, inputBytes int64, local node.Local) (*node.Node, error) {
	if inputBytes >= spareHeapBytes {
		local.Engine.InputBytes = inputBytes
		debug.FreeOSMemory() // or an automatic budget would count what the check of the file has left, too
	}
	n, err := node.StartLocal(ctx, file, local)
	if local.Engine.InputBytes > 0 && errors.As(err, new(*planner.TooLittleMemoryError)) {
		err = fmt.Errorf("%w; that includes the %s that the input takes, which smaller jobs would lower", err, memory.FormatSize(inputBytes))
	}
	if err != nil {
		return nil, err
	}
	n.TuneRuntime()
	return n, nil
}
