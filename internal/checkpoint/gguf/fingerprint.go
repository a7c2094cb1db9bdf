package gguf

import (
	"errors"
	"fmt"
	"io"

	"github.com/zeebo/xxh3"
)

// Fingerprint tells models apart without reading them whole. It is HEADER+WEIGHTS: a hash of the header,
// and one that also covers the start, middle and end of every tensor. It is no checksum, and misses damage
// between the samples. A model that is not local gives HEADER alone.
func (f *File) Fingerprint() (string, error) { return f.fingerprint() }

func (f *File) hash() (string, error) {
	const sampleBytes = 256
	hash := xxh3.New()
	for _, shard := range f.Shards {
		fmt.Fprintln(hash, shard.headerHash)
	}
	ofHeader := fmt.Sprintf("%08x", uint32(hash.Sum64()))
	if !f.IsLocal() {
		return ofHeader, nil
	}
	sample := make([]byte, sampleBytes)
	for _, t := range f.Tensors {
		n := min(sampleBytes, t.Bytes)
		for _, at := range []int64{0, (t.Bytes - n) / 2, t.Bytes - n} {
			if read, err := f.ReadAt(sample[:n], t.Offset+at); int64(read) < n {
				if errors.Is(err, io.EOF) {
					err = fmt.Errorf("%s: %w", f.Shards[ShardAt(f.Shards, t.Offset)].Path, errTruncated)
				}
				return "", err
			}
			_, _ = hash.Write(sample[:n]) // never fails
		}
	}
	return fmt.Sprintf("%s+%016x", ofHeader, hash.Sum64()), nil
}
