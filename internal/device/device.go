// Package device is the interface between the forward pass and the hardware that computes it.
//
// Operations work on whole batches of rows, and take effect in order. They may return before they have
// run: only Read waits. One goroutine drives a device.
package device

import (
	"context"

	"github.com/sluice/sluice/kernels"
)

// The numerics of each kind of device. Devices with the same numerics compute the same bits, and so may share KV.
const (
	CPUNumerics  = "cpu"  // every instruction set, on amd64 and arm64
	CUDANumerics = "cuda" // every back end of a GPU
)

// Buffer is rows of float32 activations on the device.
type Buffer interface {
	Cols() int
	// Columns returns a view of some columns of every row. It allocates only the first time. from is a multiple of kernels.TileRows, and so
	// is cols if a product is to write them. Attend takes no view for its queries or its results.
	Columns(from, cols int) Buffer
}

// Matrix is a weight matrix on the device.
type Matrix interface{ Bytes() int }

// Product asks for Out = Scale · in · Weightsᵀ.
type Product struct {
	Out     Buffer
	Weights Matrix
	Scale   float32 // 0 stands for 1
}

// HeadProduct is a product with a matrix for each head. A row of In and a row of Out each consist of Heads equal parts, and
// Weights of as many matrices of whole tiles, one below the other. A head's matrix multiplies the start of its part of In. What
// that part has beyond the matrix's columns is copied to Out, after the product.
type HeadProduct struct {
	Out, In       Buffer
	OutRow, InRow int // the first of each
	Rows, Heads   int
	Weights       Matrix
	Scale         float32 // as in Product
}

// Page is a piece of a sequence's memory on the device: keys and values, or a recurrent state. Its bytes
// mean the same on every device. Any goroutine may use a page that no pass is writing to. Its methods
// take effect in order with the device's operations, and Read waits.
type Page interface {
	Read(dst []byte, offset int)
	Write(offset int, src []byte)
	CopyFrom(src Page) // of the same size
	Free()
}

// Narrower is a Device that can keep the first positions of a page in less memory than the whole.
type Narrower interface {
	// NewNarrowPage returns a page with room for so many positions, a multiple of kernels.TileRows. bounds has the
	// offset of each of the whole page's runs (see kernels.HeadDims.Runs), and then its size.
	NewNarrowPage(bounds []int, positions int) (NarrowPage, error)
}

// NarrowPage reads like a whole page with zeros in the positions for which it has no room, and drops what is written to those.
// It does not support CopyFrom until it is whole.
type NarrowPage interface {
	Page
	// Widen makes room for more positions. No pass may be using the page.
	Widen(positions int)
}

// Segment is the neighbouring rows of a batch that belong to one sequence.
type Segment struct {
	Skip     int // rows before its first that belong to no segment, and are left alone
	Rows     int
	Position int    // of the first row
	Pages    []Page // the sequence's KV
	State    Page   // its recurrent state and ring buffers before the first row, and then after the last
	// Saved, if not nil, takes the state as it was after SaveAfter rows, from 1 to Rows.
	Saved     Page
	SaveAfter int
}

// Heads describes one layer's attention. A query has the size of a key, and its output that of a value.
type Heads struct {
	Queries, KVs int
	Dims         kernels.HeadDims
	Scale        float32
	Offset       int    // where this layer's heads start in each page
	Window       int    // the most positions that a row sees, its own included; 0 is all
	Sinks        Buffer // if not nil, each query head's score for a position without a value
	HasRowSinks  bool   // Sinks has a row for each row of the batch, and not one for all
	Bias         RelativeBias
	Sparsity     Sparsity
	// Ring, if not 0, puts the layer's keys and values in the segment's State, from Offset on, as a ring buffer
	// with so many slots of Bytes each. A position overwrites the one that is Ring pages before it.
	Ring int
}

// RelativeBias is a kernels.RelativeBias for each row and query head. The zero value is none.
type RelativeBias struct {
	Extent  int
	Table   Buffer // one row
	Factors Buffer // for each row of the batch, those of one head after another
}

// Bytes is what the layer has in a page.
func (h Heads) Bytes() int { return h.KVs * h.Dims.Bytes() }

// Locate returns where a layer's heads lie for the positions of the sequence's page with that index.
func (s *Segment) Locate(h Heads, index int) (page Page, offset int) {
	if h.Ring == 0 {
		return s.Pages[index], h.Offset
	}
	return s.State, h.Offset + index%h.Ring*h.Bytes()
}

// Expert is a feed-forward network, and the rows that go through it.
type Expert struct {
	Gate, Up, Down                Matrix  // Gate may be nil
	GateScale, UpScale, DownScale float32 // as in Product; they come before the biases
	Index                         int     // its row of the biases
	In, Out                       []int32 // row In[i] of the input becomes row Out[i] of the output
}

// Activation is what a feed-forward network does besides its products.
type Activation struct {
	GateBias, UpBias, DownBias Buffer // each may be nil
	GLU
}

// GLU is how a gated network joins the results of its Gate and Up matrices. The zero value is SwiGLU.
type GLU struct {
	Form               GLUForm
	GateLimit, UpLimit float32
}

// GLUForm names the formula of a GLU. In the clamped forms, gate is held below its limit, and up within its own on both sides.
type GLUForm int32

const (
	SwiGLU        GLUForm = iota // silu(gate) * up
	GeGLU                        // gelu(gate) * up, in the approximation with tanh
	ClampedSwiGLU                // silu(gate) * up
	ClampedOffset                // gpt-oss's: gate * sigmoid(1.702 * gate) * (up + 1)
	Capped                       // Softcap(gate) * sigmoid(gate) * Softcap(up), each with its limit
)

// Limits bounds the work of one operation, so that a device can set its scratch memory aside at once.
type Limits struct {
	InputRows, InputCols   int // of a MatMul or FeedForward
	ExpertRows, ExpertCols int // of all the experts in a FeedForward, between Up and Down
	// SparseBytes is the most that one row needs in sparse attention: the GatheredBytes of what it sees, or the ScoreBytes of its choice.
	SparseBytes int
}

// Device computes a model. Its operations work on the first rows of their buffers.
type Device interface {
	NewBuffer(rows, cols int) (Buffer, error)
	// Load makes matrices that stay on the device until it is closed.
	Load(ctx context.Context, sources []Source) ([]Matrix, error)
	// Borrow lends the device a matrix from the expert cache, until the end of the next FeedForward.
	Borrow(m kernels.Matrix) Matrix
	// NewPage returns zeros. Any goroutine may call it. Pages must be freed before Close.
	NewPage(bytes int) (Page, error)
	// Err returns the first failure that the device has noticed. Nothing that it computed since is valid.
	// Any goroutine may call it.
	Err() error
	Close() error

	// Write and Read move whole rows. What Read returns is the caller's to change until the next operation.
	Write(dst Buffer, values []float32)
	Read(src Buffer, row int) []float32
	// RowsPerRead is how many rows stay valid together, if they are read in order from a multiple of that number on.
	RowsPerRead(src Buffer) int
	// Gather copies row rows[i] of src to row i of dst. In place, rows must ascend.
	Gather(dst, src Buffer, rows []int32)

	Embed(dst Buffer, table Matrix, tokens []int32, scale float32)
	// RMSNorm normalizes each run of values that is as long as the one row of weights, and multiplies by it.
	// It leaves out the values after the last whole run.
	RMSNorm(dst, src, weights Buffer, rows int, epsilon float32)
	MatMul(in Buffer, rows int, products ...Product)
	// MatMulHeads multiplies each head of a row with a matrix of its own.
	MatMulHeads(p HeadProduct)
	AddBias(x, bias Buffer, rows int)
	// Rotate turns each pair of neighbouring values in every head. A row of angles holds a cosine and a
	// sine for each pair of a head.
	Rotate(x, angles Buffer, rows int)
	// StoreKV takes no values for latent heads.
	StoreKV(keys, values Buffer, segments []Segment, heads Heads)
	// Attend lets each row see its sequence up to its own position. With a Sparsity, it reads only what the row sees.
	Attend(dst, queries Buffer, segments []Segment, heads Heads)
	// DeltaNet takes each segment's state through its rows, one position at a time, so that no result
	// depends on where segments are cut. It may overwrite its inputs. For each position:
	//
	//  1. every head of in.Mixed goes through kernels.Core.Convolve;
	//  2. keys are scaled to length 1, and queries to length 1/√Dim, both with LengthEpsilon;
	//  3. value head h takes a kernels.DeltaStep with key head KeyHead(h), whose LogDecay is
	//     DecayScale * softplus(in.Decays + DecayBias) unless there is a LeastLogDecay, and whose Rate is in.Rates;
	//  4. its output is normalized as by RMSNorm, and multiplied by the silu or the sigmoid of in.Gates.
	DeltaNet(dst Buffer, in DeltaInputs, segments []Segment, layer DeltaLayer)
	// Mamba is DeltaNet for a Mamba-2 layer. For each position:
	//
	//  1. in.Mixed goes through kernels.Core.Convolve;
	//  2. each head takes a step of kernels.Core.Scan, whose Rate is softplus(in.Steps + StepBias), and whose LogDecay is
	//     DecayScale times that;
	//  3. its output plus Skip * x is multiplied by silu(in.Gates);
	//  4. the heads of each group are normalized together, as by RMSNorm.
	Mamba(dst Buffer, in MambaInputs, segments []Segment, layer MambaLayer)
	// Convolve computes a row of dst from each row of src, which may be the same buffer, and updates the segments' states.
	Convolve(dst, src Buffer, segments []Segment, c Convolution)
	// Gate multiplies x by the sigmoid of gates, which may be x.
	Gate(x, gates Buffer, rows int)
	// FeedForward computes Down · GLU(Gate · x, Up · x), or Down · relu(Up · x)² for experts without a gate.
	// All experts have the same shapes and types.
	FeedForward(dst, in Buffer, rows int, experts []Expert, activation Activation)
	// AddWeighted multiplies each row of dst by keep, and adds its count rows of src, times their weights,
	// in order. If keep is 0, it does not matter what dst held.
	AddWeighted(dst, src Buffer, count int, weights []float32, keep float32)
	// Softcap replaces x with limit * tanh(x / limit).
	Softcap(x Buffer, rows int, limit float32)

	runOperations
	sparseOperations
}

// Overlapper is a Device that can go on computing from the expert cache's memory while its caller does other work.
type Overlapper interface {
	// BorrowUntilFinish is Borrow for a matrix that stays where it is until Finish.
	BorrowUntilFinish(m kernels.Matrix) Matrix
	// Finish returns once all operations have run.
	Finish()
}

// Discarder is a Device whose scratch takes memory only where it has been used.
type Discarder interface {
	// DiscardScratch gives back the memory of these buffers, and of the device's own scratch. Their values are lost.
	DiscardScratch(buffers []Buffer)
}

// Router is a Device that chooses experts itself, so that the router's logits need not be read.
type Router interface {
	// Route fills topK entries of experts and weights for each row, best first and ties to the lower
	// number. Weights are a softmax among the chosen experts, or among all. It waits, as Read does.
	Route(experts []int32, weights []float32, logits Buffer, topK int, overAll bool)
}
