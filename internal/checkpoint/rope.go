package checkpoint

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/sluice/sluice/internal/portable"
)

// rope is the settings of the rotary embedding, which config.json has in one of three places.
type rope struct {
	Theta   float32 `json:"rope_theta"`
	Kind    string  `json:"rope_type"`
	OldKind string  `json:"type"`
	Partial float32 `json:"partial_rotary_factor"`

	// Llama 3.1's scaling
	Factor          float64 `json:"factor"`
	LowFactor       float64 `json:"low_freq_factor"`
	HighFactor      float64 `json:"high_freq_factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
}

const llama3Scaling = "llama3"

func (r rope) kind() string { return cmp.Or(r.Kind, r.OldKind, "default") }

// unsupported names a setting that the engine lacks for an architecture.
func (r rope) unsupported(architecture string) string {
	switch {
	case r.Partial != 0 && r.Partial != 1:
		return "partial_rotary_factor"
	case r.kind() == "default":
		return ""
	case r.kind() != llama3Scaling || architecture != "llama":
		return fmt.Sprintf("rope_scaling of type %q", r.kind())
	case r.Factor < 1 || r.LowFactor <= 0 || r.HighFactor <= r.LowFactor || r.OriginalContext < 1:
		return fmt.Sprintf("rope_scaling of type %q with factors that are missing or out of order", r.kind())
	}
	return ""
}

// ropeDivisors returns Llama 3.1's scaling as GGUF has it, a divisor for each frequency in F32, or nil. Slow rotations
// are stretched by the whole factor, fast ones not at all, and those between in proportion.
func (c *config) ropeDivisors() (divisors []byte) {
	r := c.RopeScaling
	if r.kind() != llama3Scaling {
		r = c.RopeParameters
	}
	for i := 0; r.kind() == llama3Scaling && i < c.HeadSize; i += 2 {
		turns := r.OriginalContext * portable.Pow(float64(c.Theta), -float64(i)/float64(c.HeadSize)) / (2 * math.Pi)
		kept := min(max((turns-r.LowFactor)/(r.HighFactor-r.LowFactor), 0), 1)
		divisors = binary.LittleEndian.AppendUint32(divisors, math.Float32bits(float32(1/((1-kept)/r.Factor+kept))))
	}
	return divisors
}
