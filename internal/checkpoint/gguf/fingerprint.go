package gguf

import (
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"
)

const sampleBytes = 256

// Fingerprint tells models apart without reading them whole. It is HEADER+WEIGHTS: a hash of the header,
// and one that also covers the start, middle and end of every tensor. It is no checksum, and misses damage
// between the samples. A model that is not local gives HEADER alone.
func (f *File) Fingerprint() (string, error) { return f.fingerprint() }

func (f *File) hash() (string, error) {
	hash := xxh3.New()
	for _, shard := range f.Shards {
		fmt.Fprintln(hash, shard.headerHash)
	}
	ofHeader := fmt.Sprintf("%08x", uint32(hash.Sum64()))
	if !f.IsLocal() {
		return ofHeader, nil
	}
	buffer := make([]byte, sampleBytes)
	for _, sample := range f.Samples() {
		if read, err := f.ReadAt(buffer[:sample.Bytes], sample.Offset); int64(read) < sample.Bytes {
			if errors.Is(err, io.EOF) {
				err = fmt.Errorf("%s: %w", f.Shards[ShardAt(f.Shards, sample.Offset)].Path, errTruncated)
			}
			return "", err
		}
		_, _ = hash.Write(buffer[:sample.Bytes]) // never fails
	}
	return fmt.Sprintf("%s+%016x", ofHeader, hash.Sum64()), nil
}

// Samples returns the Offset and Bytes of what a fingerprint reads, in its order.
func (h *Header) Samples() (samples []Tensor) {
	for _, t := range h.Tensors {
		n := min(sampleBytes, t.Bytes)
		for _, at := range []int64{0, (t.Bytes - n) / 2, t.Bytes - n} {
			samples = append(samples, Tensor{Offset: t.Offset + at, Bytes: n})
		}
	}
	return samples
}
