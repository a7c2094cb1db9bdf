package orchestrator

import (
	"encoding/binary"
	"slices"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/client"
)

const (
	// prefixBytes is the shortest shared prefix for which a job prefers the workers that have seen it.
	prefixBytes = 256
	maxHashes   = 32
	maxPrefixes = 1 << 14 // about 2 MiB
)

// prefixes remembers which worker of each stage last ran a prompt with a given prefix, and so probably holds its KV. It is only a
// hint: a wrong one costs the time to compute the prompt.
type prefixes struct {
	recent *simplelru.LRU[uint64, []*worker]
}

func newPrefixes() prefixes {
	recent, _ := simplelru.NewLRU[uint64, []*worker](maxPrefixes, nil) // fails only for a size below 1
	return prefixes{recent}
}

// hashPrefixes hashes ever longer prefixes of a job's prompt: one wherever the length doubles, and one where each message ends. A
// later turn of a chat therefore has the hashes of the turn before.
func hashPrefixes(job *client.Job, credential string) (hashes []uint64) {
	hash := xxh3.NewSeed(xxh3.HashString(credential + "\x00" + job.Model + "\x00" + job.User + "\x00" + job.CacheSalt))
	length, next := 0, prefixBytes
	write := func(text string) {
		for len(text) > 0 {
			n, _ := hash.WriteString(text[:min(len(text), next-length)])
			text, length = text[n:], length+n
			if length == next {
				hashes, next = append(hashes, hash.Sum64()), 2*next
			}
		}
	}
	add := func(text string) {
		write(text)
		if length >= prefixBytes {
			hashes = append(hashes, hash.Sum64())
		}
	}
	add(string(job.Tools)) // templates put them first
	for tokens := range slices.Chunk(job.Prompt.Tokens, 1024) {
		encoded, _ := binary.Append(nil, binary.LittleEndian, tokens) // numbers cannot fail
		write(string(encoded))
	}
	add(job.Prompt.Text)
	for _, message := range job.Messages {
		for _, image := range message.Images {
			_, _ = hash.Write(image.Data) // it cannot fail
			hashes = append(hashes, hash.Sum64())
		}
		add(message.Content)
	}
	return slices.Clone(hashes[max(0, len(hashes)-maxHashes):])
}

// holders returns the workers that last ran the longest known prefix of a prompt, or nil.
func (p prefixes) holders(hashes []uint64) []*worker {
	for _, hash := range slices.Backward(hashes) {
		if workers, found := p.recent.Peek(hash); found {
			return workers
		}
	}
	return nil
}

func (p prefixes) note(hashes []uint64, route []*replica) {
	if len(hashes) == 0 {
		return
	}
	workers := make([]*worker, len(route))
	for position, r := range route {
		workers[position] = r.worker
	}
	for _, hash := range hashes {
		p.recent.Add(hash, workers)
	}
}
