package engine

import (
	"io"
	"sync"
	"testing"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/test/testmodel"
)

// gatedReader reads once its gate is closed.
type gatedReader struct {
	io.ReaderAt
	began func()
	gate  chan struct{}
}

func (r gatedReader) ReadAt(p []byte, offset int64) (int, error) {
	r.began()
	<-r.gate
	return r.ReaderAt.ReadAt(p, offset)
}

func TestTheEngineAnswersWhileGrowingKVWaitsForTheDisk(t *testing.T) {
	path := testmodel.GGUF(t, "moe", "q8_0")
	config := withRoom(t, path, Config{}, 1)
	reading, gate := make(chan struct{}), make(chan struct{})
	began := sync.OnceFunc(func() { close(reading) })
	config.Experts = experts.Options{WrapReader: func(file io.ReaderAt) io.ReaderAt { return gatedReader{file, began, gate} }}
	e := open(t, path, config)
	<-reading // The expert cache is warming, and cannot shrink before that read ends.

	var group sync.WaitGroup
	defer group.Wait()
	defer close(gate)
	group.Go(func() { generateAlone(t, e, randomTokens(1, 200), 1) })
	// The loop ranks the call, and does not give up the lock again before it asks the cache for room.
	eventually(t, "the loop does not take up the call", e, func() bool { return len(e.ranked) == 1 })
	if s := e.Snapshot(); s.Sequences != 1 || s.KVBytes != 0 {
		t.Errorf("%d sequences hold %d bytes of KV, want one that still waits for room", s.Sequences, s.KVBytes)
	}
}
