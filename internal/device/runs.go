package device

// ClipEpsilon is added to the length of a run that may be clipped.
const ClipEpsilon = 1e-6

// runOperations are for rows that consist of runs of equal size, such as residual streams or heads. A run has a multiple of 8 values.
type runOperations interface {
	// Combine multiplies each run of dst by keep, and adds a weighted sum of the runs in that row of src, in their order. weights has
	// the factors row by row, and in a row those of one run of dst after another. If keep is 0, it does not matter what dst held, and it
	// may be src.
	Combine(dst, src Buffer, runCols int, weights []float32, keep float32)
	// Dot cuts the rows of a and b into a run for each column of dst, and gives that the product of the two runs.
	Dot(dst, a, b Buffer, rows int)
	// AttendToRuns has a run in dst for each run in the one row of queries. That is the mean of the runs of src, weighted by the softmax
	// of their products with the query, over √runCols. src has at most MaxRuns.
	AttendToRuns(dst, src, queries Buffer, runCols, rows int)
	// Clip multiplies each row of x by the one row of scales, unless that is nil. It then multiplies each run by
	// min(1, limit / (its Euclidean length + ClipEpsilon)).
	Clip(x, scales Buffer, runCols, rows int, limit float32)
	// Center subtracts its mean from each row. An RMSNorm after it makes a layer norm.
	Center(x Buffer, rows int)
}

// MaxRuns is the most runs in a row that Combine writes, or that AttendToRuns reads.
const MaxRuns = 32
