package orchestrator

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/internal/wire"
)

// fingerprint identifies a model by its file's header, and by its weights. A stage may know only the header, or neither.
type fingerprint struct{ header, weights string }

// parseFingerprint reads HEADER or HEADER+WEIGHTS, as workers announce it and results show it. A KV type that is not
// the default counts as part of the weights.
func parseFingerprint(text string) fingerprint {
	header, _, _ := strings.Cut(text, "+")
	return fingerprint{header, text[len(header):]}
}

func (f fingerprint) isZero() bool { return f == fingerprint{} }

// fits reports whether f can stand for the model: each half of f is either unknown or equal to the model's.
func (f fingerprint) fits(model fingerprint) bool {
	return f.isZero() || f.header == model.header && (f.weights == "" || f.weights == model.weights)
}

// withFullestFingerprint returns a replica of the route whose fingerprint has the weights, or else at least the header.
func withFullestFingerprint(route []*replica) *replica {
	best := route[0]
	for _, r := range route {
		if !r.fingerprint.fits(best.fingerprint) {
			best = r
		}
	}
	return best
}

// modelOf names the model on a route.
func modelOf(route []*replica) (name string) {
	for _, r := range route {
		name = cmp.Or(name, r.Model)
	}
	return name
}

func describeModel(r *replica) string {
	return fmt.Sprintf("%s (%s)", r.Model, wire.Clip(r.Fingerprint, 64))
}
