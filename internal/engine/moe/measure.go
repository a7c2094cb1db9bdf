package moe

import (
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine/experts"
	"github.com/sluice/sluice/internal/host/memory"
)

const (
	// The sample of experts outgrows the CPU's caches, as a model's misses do.
	sampleBytes = 256 << 20
	// Measuring ends after this time, or after so many sweeps over a small sample.
	measureTime   = 200 * time.Millisecond
	measureSweeps = 16
	// One copy is queued while another runs.
	copiers = 2
)

// sample stands in for a layer's experts in pinned RAM. The speeds do not depend on what the weights are.
type sample struct {
	shapes      []experts.Matrix
	memory      []byte
	expertBytes int
	count       int
}

func (s *sample) expert(i int) []byte { return s.memory[i%s.count*s.expertBytes:][:s.expertBytes] }

// Measure runs the link and the CPU's threads at the same time, since they share the RAM's bandwidth. It takes up to
// ramBytes of RAM and two experts' VRAM while it runs. cpu must have room for one token.
func Measure(gpu device.Card, cpu device.Device, threads int, shape experts.Shape, ramBytes int64) (speeds Speeds, err error) {
	s := sample{shapes: shape.Typical()}
	for _, m := range s.shapes {
		s.expertBytes += m.Format.PackedBytes(m.Rows, m.Cols)
	}
	s.count = max(int(min(ramBytes, sampleBytes))/s.expertBytes, 1)
	s.memory, err = memory.Map(s.count * s.expertBytes)
	if err != nil {
		return Speeds{}, err
	}
	defer func() { err = errors.Join(err, memory.Unmap(s.memory)) }()
	clear(s.memory)               // Untouched pages would all be one page, which stays in the CPU's cache.
	if gpu.Pin(s.memory) == nil { // If not, the cache will not be pinned either.
		defer func() { err = errors.Join(err, gpu.Unpin(s.memory)) }()
	}
	block, err := gpu.Allocate(copiers * s.expertBytes)
	if err != nil {
		return Speeds{}, err
	}
	defer func() { err = errors.Join(err, block.Free()) }()
	compute, err := s.computer(cpu, min(shape.TopK, s.count))
	if err != nil {
		return Speeds{}, err
	}
	if running := runtime.GOMAXPROCS(0); running < threads+copiers { // The compute threads do not yield to the copiers.
		runtime.GOMAXPROCS(threads + copiers)
		defer runtime.GOMAXPROCS(running)
	}
	return s.measureBoth(block, compute)
}

// computer returns a function that takes one token through the sample's next experts, and says how many those were.
func (s *sample) computer(cpu device.Device, topK int) (func() int, error) {
	hidden := s.shapes[0].Cols
	in, errIn := cpu.NewBuffer(1, hidden)
	out, errOut := cpu.NewBuffer(topK, hidden)
	ready, next := make([]device.Expert, topK), 0
	for i := range ready {
		ready[i].In, ready[i].Out = []int32{0}, []int32{int32(i)}
	}
	return func() int {
		for i := range ready {
			e, data := &ready[i], s.expert(next)
			for j, matrix := range matricesOf(e, len(s.shapes)) {
				m := s.shapes[j]
				size := m.Format.PackedBytes(m.Rows, m.Cols)
				*matrix, data = cpu.Borrow(packed(m, data[:size])), data[size:]
			}
			next++
		}
		cpu.FeedForward(out, in, 1, ready, device.Activation{})
		return topK
	}, errors.Join(errIn, errOut)
}

func (s *sample) measureBoth(block device.Block, compute func() int) (Speeds, error) {
	compute() // The first product and the first copy set things up, and are not timed.
	if err := block.Write(0, s.expert(0)); err != nil {
		return Speeds{}, fmt.Errorf("copy to VRAM: %w", err)
	}
	var link errgroup.Group
	var copied atomic.Int64
	var isOver atomic.Bool
	start := time.Now()
	for copier := range copiers {
		link.Go(func() error {
			for isFirst := true; isFirst || !isOver.Load(); isFirst = false {
				// Half the sample away from the CPU, so that neither finds the other's bytes in a cache.
				if err := block.Write(copier*s.expertBytes, s.expert(s.count/2+int(copied.Add(1)))); err != nil {
					return fmt.Errorf("copy to VRAM: %w", err)
				}
			}
			return nil
		})
	}
	computed := compute()
	for time.Since(start) < measureTime && min(computed, int(copied.Load())) < measureSweeps*s.count {
		computed += compute()
	}
	perSecond := func(count int) float64 {
		return float64(count) * float64(s.expertBytes) / max(time.Since(start), time.Microsecond).Seconds()
	}
	speeds := Speeds{CPU: perSecond(computed)}
	isOver.Store(true)
	err := link.Wait()
	speeds.Link = perSecond(int(copied.Load()))
	return speeds, err
}
