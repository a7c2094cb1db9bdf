//go:build cuda

package cuda

import (
	"unsafe"

	"github.com/sluice/sluice/internal/device"
)

// This file mirrors the constants and the structs of kernels/cuda, where they are explained. Go and CUDA lay
// these fields out alike. An address is a uint64, and 0 is null.

const (
	blockThreads  = 128
	maxRowThreads = 512
	inputCols     = 32
	inputBytes    = 48

	maxProducts = 32
	fewTokens   = 4
	manyTokens  = 32
	manyTiles   = 4

	spanPositions = 512
	spanThreads   = 256
	bundleQueries = 8
	maxKeyDim     = 576

	maxOperations = 6
	fewWeights    = 32

	maxExperts = 4096

	blockRuns     = 16
	choiceThreads = 256
)

type rowsArg struct {
	data   uint64
	stride int64
}

type rowList struct {
	list  uint64
	first int64
}

type preparationArgs struct {
	inputs          uint64
	x               rowsArg
	cols, scaleCols int32
}

type activationArgs struct {
	inputs          uint64
	gate, up        rowsArg
	cols, scaleCols int32
	glu             device.GLU
	hasGate         int32
}

type productArg struct {
	weights, bias uint64
	outputs       rowsArg
	in, out       rowList
	tiles, tokens int32
	scale         float32
	_             int32
}

type productsArgs struct {
	floats rowsArg
	inputs uint64
	cols   int64
	each   [maxProducts]productArg
}

type embeddingArgs struct {
	out    rowsArg
	table  uint64
	tokens rowList
	cols   int32
	scale  float32
}

type copyArgs struct {
	dst, src   rowsArg
	to, from   rowList
	rows, cols int32
}

type weightedSumArgs struct {
	dst, src    rowsArg
	table       uint64
	few         [fewWeights]float32
	fewStride   int32
	keep        float32
	count, cols int32
}

type capArgs struct {
	x     rowsArg
	cols  int32
	limit float32
}

type gatingArgs struct {
	x, gates     rowsArg
	cols, isSilu int32
}

type rotationArgs struct {
	x, angles      rowsArg
	cols, headCols int32
}

type normArgs struct {
	dst, src   rowsArg
	weights    rowsArg
	runs, cols int32
	epsilon    float32
}

type operationKind int64

const (
	weightedSumKind operationKind = iota
	gatingKind
	rotationKind
	normKind
	preparationKind
)

type operation struct {
	kind operationKind
	args [unsafe.Sizeof(weightedSumArgs{})]byte // the largest
}

type chainArgs struct {
	count      int64
	operations [maxOperations]operation
}

type choice struct {
	expert int32
	weight float32
}

type routingArgs struct {
	choices                uint64
	logits                 rowsArg
	experts, topK, overAll int32
}

type place struct {
	page uint64
	slot int64
}

type storingArgs struct {
	keys, values            rowsArg
	places                  uint64
	offset                  int64
	heads, keyDim, valueDim int32
}

type bundle struct{ firstPage, row, position, first, count int32 }

type relativeBiasArg struct {
	factors      rowsArg
	table        uint64
	extent, rank int32
}

type attentionArgs struct {
	out, queries, sinks               rowsArg
	bias                              relativeBiasArg
	pages                             uint64
	offset                            int64
	bundles, partials, scores         uint64
	bundleCount, firstTask, spans     int32
	sharing, keyDim, valueDim, window int32
	scale                             float32
	isLatent, _                       int32
}

type sequence struct {
	state, saved         uint64
	from, to, saveBefore int32
	position             int32
}

type convolutionArgs struct {
	x, weights      rowsArg
	bias, sequences uint64
	cols, dim       int32
}

type deltaArgs struct {
	out, mixed, decays, rates            rowsArg
	decayBias, decayScale, sequences     uint64
	keyHeads, valueHeads, dim, isGrouped int32
	queryLength, lengthEpsilon           float32
	leastLogDecay, _                     float32
}

type mambaArgs struct {
	out, mixed, gates, steps              rowsArg
	stepBias, decayScale, skip, sequences uint64
	heads, groups, headDim, dim           int32
}

type combinationArgs struct {
	dst, src                  rowsArg
	weights                   uint64
	targets, sources, runCols int32
	keep                      float32
}

type runProductsArgs struct {
	dst, x, y     rowsArg
	runs, runCols int32
}

type runAttentionArgs struct {
	dst, src      rowsArg
	queries       uint64
	runs, runCols int32
	scale, _      float32
}

type clippingArgs struct {
	x              rowsArg
	scales         uint64
	runs, runCols  int32
	limit, epsilon float32
}

type centeringArgs struct {
	x    rowsArg
	cols int64
}

type ringConvolutionArgs struct {
	dst, src, headWeights                              rowsArg
	weights, sequences                                 uint64
	cols, headCols, taps, dilation, slots, isActivated int32
	skip, scale                                        float32
}

type poolingArgs struct {
	dst, values, gates, bias rowsArg
	sequences                uint64
	dim, ratio               int32
	overlaps                 int64
}

type sparseRow struct {
	scratch, state                  uint64
	firstPage, row, position, count int32
}

type groupArg struct{ rows, pages uint64 }

type entriesArg struct {
	offset      int64
	size, ratio int32
}

type entryStoringArgs struct {
	src           rowsArg
	places        uint64
	size, perPage int32
}

type gatheringArgs struct {
	group                           groupArg
	entries                         entriesArg
	choice                          rowsArg
	offset                          int64
	keyDim, valueDim                int32
	heads, window, ring, mostChosen int32
}

type indexArgs struct {
	group                 groupArg
	keys                  entriesArg
	dst, queries, weights rowsArg
	heads, chosen         int32
}

func flag(isSet bool) int32 {
	if isSet {
		return 1
	}
	return 0
}
