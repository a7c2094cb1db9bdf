package engine

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/engine/experts/calibrate"
	"github.com/sluice/sluice/internal/engine/experts/profile"
	"github.com/sluice/sluice/internal/engine/experts/trace"
	"github.com/sluice/sluice/internal/engine/model"
	"github.com/sluice/sluice/internal/test/testmodel"
)

type readerFunc func(p []byte, offset int64) (int, error)

func (f readerFunc) ReadAt(p []byte, offset int64) (int, error) { return f(p, offset) }

func TestTheBudgetHasWhatAModelKeepsOnTheHeap(t *testing.T) {
	config := Config{MemoryBytes: 1 << 30, PrefillChunk: 64, MaxBatch: 2}
	heapBytes := func(family string) (planned, own int64) {
		path, _, _ := testmodel.Family(t, family)
		e := open(t, path, config)
		return e.info.Budget.HeapBytes, e.model.HeapBytes(e.info.Budget.Capacity)
	}
	plain, _ := heapBytes("qwen3_moe")
	for _, family := range []string{"qwen4exp", "deepseek4"} {
		if planned, own := heapBytes(family); own == 0 || planned != plain+own {
			t.Errorf("%s keeps %d bytes, and the heap has %d more than another model's", family, own, planned-plain)
		}
	}
}

func TestTheWaitForTheTableIsChargedApart(t *testing.T) {
	path, _, _ := testmodel.Family(t, "qwen4exp")
	file := openFile(t, path)
	table, _ := file.Tensor(model.TableTensor)
	config := Config{Threads: 1, Experts: experts.Options{WrapReader: func(file io.ReaderAt) io.ReaderAt {
		return readerFunc(func(p []byte, offset int64) (int, error) {
			if offset < table.Offset+table.Bytes && offset+int64(len(p)) > table.Offset {
				time.Sleep(time.Second)
			}
			return file.ReadAt(p, offset)
		})
	}}}
	_, plain := tinyMoE(t)
	s := plain.NewSequence()
	defer s.Release()
	if u, err := s.Extend(t.Context(), []int32{1}, func([]float32) (int32, bool) { return 0, false }); err != nil || u.HasTable {
		t.Errorf("a model without a table gives %+v (%v)", u, err)
	}
	for name, parts := range map[string][]string{"whole": nil, "in the leader": {"0-2", "3"}, "in a follower": {"0-1", "2-3"}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { checkTableWait(t, path, config, parts) })
		})
	}
}

// checkTableWait runs on synctest's clock, by which only the table's reads take time.
func checkTableWait(t *testing.T, path string, config Config, parts []string) {
	var e *Engine
	if parts == nil {
		e = open(t, path, config)
	} else {
		e = openRing(t, path, withLayers(t, config, parts[0]), withLayers(t, config, parts[1])).engines[0]
	}
	time.Sleep(time.Minute) // Experts beside the table share a block with it, and are loaded meanwhile.
	s, start := e.NewSequence(), time.Now()
	defer s.Release()
	u, err := s.Extend(t.Context(), []int32{1, 2}, func([]float32) (int32, bool) { return 0, false })
	if took := time.Since(start); err != nil || !u.HasTable || took == 0 || u.TableWait != took || u.Compute+u.ExpertWait+u.BatchWait != 0 {
		t.Errorf("a call of %v gives %+v (%v)", took, u, err)
	}
	for i, part := range u.Parts {
		isReader := strings.Contains(part.Layers, "2") // the table's layer
		if (part.TableWaitMS != nil) != isReader || isReader && *part.TableWaitMS != 1e3*u.TableWait.Seconds() || part.ComputeMS != 0 {
			t.Errorf("part %d has %+v", i, part)
		}
	}
}

func TestTracesOfLoopsAndHashedLayersCanBeLearnedFrom(t *testing.T) {
	for _, family := range []string{"inkling2_loop", "deepseek4"} {
		path, _, _ := testmodel.Family(t, family)
		e := open(t, path, Config{Threads: 1, Prefix: noPrefixes()})
		var out bytes.Buffer
		stop, err := e.Experts().Record(&out)
		if err != nil {
			t.Fatal(err)
		}
		for seed := range uint64(calibrate.MinJobs) {
			generateAlone(t, e, randomTokens(seed, 3), 3)
		}
		if err := stop(); err != nil {
			t.Fatal(err)
		}
		read, err := trace.Read(&out)
		if err != nil {
			t.Fatal(err)
		}
		shape := e.model.ExpertShape
		if keys := read.Requests[0].Decode[0]; len(keys) != shape.Loop.Steps(read.Layers)*shape.TopK || !slices.Equal(read.Hashed, shape.Hashed) {
			t.Errorf("%s: a token has the keys %v under the header %+v", family, keys, read.Header)
		}
		saved, owner := t.TempDir()+"/classifier", profile.Model{Keys: read.Layers * read.Experts}
		classifier, _, err := calibrate.Classifier(read)
		if err == nil {
			err = classifier.Save(saved, owner)
		}
		if err == nil {
			_, err = profile.LoadClassifier(saved, owner)
		}
		if err != nil {
			t.Errorf("%s: %v", family, err)
		}
	}
}
