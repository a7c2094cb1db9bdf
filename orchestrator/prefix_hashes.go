package orchestrator

import (
	"encoding/binary"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/sluice/sluice/client"
)

const (
	// prefixBytes is the shortest shared prefix for which a job prefers the workers that hold it.
	prefixBytes = 256
	// A job is looked up by the ends of its last maxMessageEnds messages. Only the last labelledEnds become labels, which is enough
	// for the next turn, and for one that replaces the last message.
	maxMessageEnds, labelledEnds = 32, 2
	// pictureBytes is the text that has about as many tokens as a picture.
	pictureBytes = 1024
)

// prefixHash names a prefix of a job's prompt, under the job's tenant.
type prefixHash struct {
	hash     uint64
	endBytes int
	isLabel  bool // the workers that get the job announce it
}

// hashPrefixes hashes ever longer prefixes of a job's prompt: one wherever the length doubles, and one where each message or picture
// ends. A later turn of a chat therefore has the hashes of the turn before.
func hashPrefixes(job *client.Job, credential string) (hashes []prefixHash) {
	var hash xxh3.Hasher
	hash.ResetSeed(xxh3.HashString(credential + "\x00" + job.Model + "\x00" + job.User + "\x00" + job.CacheSalt))
	length, next, pictures := 0, prefixBytes, 0
	mark := func(isLabel bool) {
		endBytes := length + pictures*pictureBytes
		if endBytes >= prefixBytes && (len(hashes) == 0 || hashes[len(hashes)-1].endBytes < endBytes) {
			hashes = append(hashes, prefixHash{hash.Sum64(), endBytes, isLabel})
		}
	}
	write := func(text string) {
		for len(text) > 0 {
			n, _ := hash.WriteString(text[:min(len(text), next-length)])
			text, length = text[n:], length+n
			if length == next {
				mark(true)
				next *= 2
			}
		}
	}
	add := func(text string) {
		write(text)
		mark(false)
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
			pictures++
			mark(false)
		}
		add(message.Content)
	}
	return thin(hashes)
}

// thin drops the ends of early messages, and makes labels of the last ones.
func thin(hashes []prefixHash) (kept []prefixHash) {
	ends := 0
	for _, h := range slices.Backward(hashes) {
		if !h.isLabel {
			ends++
			h.isLabel = ends <= labelledEnds
		}
		if h.isLabel || ends <= maxMessageEnds {
			kept = append(kept, h)
		}
	}
	slices.Reverse(kept)
	return kept
}
