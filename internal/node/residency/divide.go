package residency

import (
	"cmp"
	"slices"
)

// Needs is the memory of a loaded model. A model of a fixed size gives that as both.
type Needs struct {
	LeastBytes  int64 // with which it runs at all
	WantedBytes int64 // with which it runs well
}

// Share is the memory that a model has whenever it is loaded.
type Share struct {
	Bytes int64
	// IsReserved says that no other model ever uses this memory. The model so never waits for it, and displaces none.
	IsReserved bool
}

// Divide gives each model its share of totalBytes, which must cover the least of each one alone.
//
// If all that they want fits, each keeps its own memory. Otherwise the smallest ones do, up to half of the total, so that a short
// job for one of them costs a large model nothing that it has cached. The others take turns in the rest.
func Divide(totalBytes int64, needs []Needs) []Share {
	shares, order := make([]Share, len(needs)), make([]int, len(needs))
	var wantedBytes, growingBytes int64
	for i, n := range needs {
		order[i], wantedBytes = i, wantedBytes+n.WantedBytes
		if n.WantedBytes > n.LeastBytes {
			growingBytes += n.WantedBytes
		}
	}
	if wantedBytes <= totalBytes {
		for i, n := range needs {
			shares[i] = Share{n.WantedBytes, true}
			if n.WantedBytes > n.LeastBytes { // it can use more, for KV
				const parts = 1 << 16 // keeps the product in range
				shares[i].Bytes += (totalBytes - wantedBytes) / parts * (n.WantedBytes * parts / growingBytes)
			}
		}
		return shares
	}

	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(needs[a].WantedBytes, needs[b].WantedBytes) })
	restBytes := totalBytes
	for len(order) > 1 {
		left := restBytes - needs[order[0]].WantedBytes
		if left < totalBytes/2 || slices.ContainsFunc(order[1:], func(i int) bool { return needs[i].LeastBytes > left }) {
			break
		}
		shares[order[0]], restBytes, order = Share{needs[order[0]].WantedBytes, true}, left, order[1:]
	}
	for _, i := range order {
		shares[i] = Share{min(needs[i].WantedBytes, restBytes), len(order) == 1}
	}
	return shares
}
