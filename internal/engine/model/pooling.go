package model

import "github.com/sluice/sluice/internal/checkpoint/gguf"

// Pooling says which of a text's last hidden states make its embedding. The values are those of GGUF's pooling_type.
type Pooling int

const (
	NoPooling Pooling = iota
	PoolMean
	PoolFirst
	PoolLast
)

// PoolingOf returns NoPooling for a model that is no embedder, such as a reranker or one that only generates.
func PoolingOf(metadata gguf.Metadata) Pooling {
	architecture, _ := metadata.Text("general.architecture")
	if value, _ := metadata.Int(architecture + ".pooling_type"); value >= int(PoolMean) && value <= int(PoolLast) {
		return Pooling(value)
	}
	return NoPooling
}
