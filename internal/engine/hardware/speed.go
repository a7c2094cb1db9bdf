package hardware

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"

	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/device/cpu"
	"github.com/sluice/sluice/kernels"
)

const (
	// The sample outgrows the CPU's caches, as a model's weights do.
	sampleBytes = 256 << 20
	pieceBytes  = 16 << 20 // are timed at once
	// sampleRows lies between a decode step of one job, which memory limits, and a prompt, which arithmetic limits.
	sampleRows = 4
	// Matrices go to the device in groups, as a layer's experts do.
	sampleGroup = 8
	// Measuring ends after this time, or after so many sweeps over a small sample.
	sampleTime   = 500 * time.Millisecond
	sampleSweeps = 64
)

// MeasureSpeed returns how many bytes of weights a GPU, or the CPU if card is nil, computes with in a second. It multiplies with
// copies of one matrix, which needs no file, and which take up to about mostBytes. The card can start no device afterwards.
func MeasureSpeed(ctx context.Context, matrix device.Source, mostBytes int64, card device.Card, isa string, threads int) (_ int64, err error) {
	limits := device.Limits{InputRows: sampleRows, InputCols: matrix.Cols, ExpertRows: 1, ExpertCols: matrix.Cols}
	d, err := startAlone(card, isa, threads, limits)
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, d.Close()) }()
	if running := runtime.GOMAXPROCS(0); running <= threads { // The compute threads do not yield to heartbeats.
		runtime.GOMAXPROCS(threads + 1)
		defer runtime.GOMAXPROCS(running)
	}
	matrix.File = zeros{} // The speed does not depend on what the weights are.
	sources := slices.Repeat([]device.Source{matrix}, max(1, int(min(mostBytes, sampleBytes))/matrix.Bytes()))
	matrices, err := d.Load(ctx, sources)
	if err != nil {
		return 0, err
	}
	in, err := d.NewBuffer(sampleRows, matrix.Cols)
	if err != nil {
		return 0, err
	}
	d.Write(in, slices.Repeat([]float32{1}, sampleRows*matrix.Cols))
	outs, products := make([]device.Buffer, sampleGroup), make([]device.Product, len(matrices))
	for i := range outs {
		if outs[i], err = d.NewBuffer(sampleRows, matrix.Rows); err != nil {
			return 0, err
		}
	}
	for i, weights := range matrices {
		products[i] = device.Product{Out: outs[i%sampleGroup], Weights: weights}
	}
	// Pieces are so short that few are interrupted. So their median hardly changes with what else starts on the host.
	var speeds []float64
	for sweep, began := 0, time.Now(); sweep == 0 || sweep < sampleSweeps && time.Since(began) < sampleTime; sweep++ {
		for piece := range slices.Chunk(products, max(1, pieceBytes/matrix.Bytes())) {
			since := time.Now()
			for group := range slices.Chunk(piece, sampleGroup) {
				d.MatMul(in, sampleRows, group...)
			}
			d.Read(outs[0], 0) // which waits
			speeds = append(speeds, float64(len(piece)*matrix.Bytes())/max(time.Since(since), time.Microsecond).Seconds())
		}
	}
	slices.Sort(speeds)
	return int64(speeds[len(speeds)/2]) + 1, d.Err()
}

func startAlone(card device.Card, isa string, threads int, limits device.Limits) (device.Device, error) {
	if card != nil {
		return card.Start(limits)
	}
	chosen, err := kernels.ChooseISA(isa)
	if err != nil {
		return nil, err
	}
	return cpu.New(chosen, threads, limits)
}

type zeros struct{}

func (zeros) ReadAt(p []byte, _ int64) (int, error) {
	clear(p)
	return len(p), nil
}
