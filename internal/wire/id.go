package wire

import (
	"crypto/rand"
	"strings"
)

// NewID returns a random name of 80 bits that passes ValidID and has no "-".
func NewID() string { return strings.ToLower(rand.Text()[:16]) }
