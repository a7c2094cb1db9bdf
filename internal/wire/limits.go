package wire

import (
	"crypto/rand"
	"strings"
)

// The limits of a job.
const (
	MaxJobBytes = 32 << 20
	// MaxWholeJobBytes travel in one message, with room for routing in NATS's default payload of 1 MiB. More go in pieces.
	MaxWholeJobBytes = 768 << 10

	MaxIDBytes        = 64
	MaxSeed           = 1<<53 - 1 // the largest integer that every JSON reader keeps
	MaxStops          = 16
	MaxStopBytes      = 256
	MaxSaltBytes      = 1024
	MaxModelBytes     = 1024
	MaxLogprobs       = 20
	MaxLogitBiases    = 1024
	MaxTimeoutSeconds = 7 * 24 * 3600
	MaxTools          = 512
	MaxImages         = 64
	MaxInputs         = 2048 // texts to embed, or documents to rerank
)

// MaxModels is how many names of models a pipeline remembers.
const MaxModels = 256

// The limits of output.
const (
	// MaxOutputBytes bounds what one job may hold in a stage's input, or in its result.
	MaxOutputBytes = 256 << 20
	MaxMetaBytes   = 64 << 10
	// MaxToolCallBytes keeps a call within one message. It counts the arguments as they are there, escaped as a JSON string.
	MaxToolCallBytes = 768 << 10
	// PieceDataBytes bounds the data and the hidden states in one message.
	PieceDataBytes = 256 << 10
)

// ValidID reports whether id can name a job, a replica or a stage. Such a name is safe in a subject.
func ValidID(id string) bool {
	return len(id) > 0 && len(id) <= MaxIDBytes && !strings.ContainsFunc(id, notInID)
}

func notInID(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '-'
}

// NewID returns a random name of 80 bits that passes ValidID and has no "-".
func NewID() string { return strings.ToLower(rand.Text()[:16]) }

// Clip shortens text to about limit bytes, between characters, for use in a message.
func Clip(text string, limit int) string {
	for i := range text {
		if i >= limit {
			return text[:i] + "…"
		}
	}
	return text
}
