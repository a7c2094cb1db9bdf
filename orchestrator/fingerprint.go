package orchestrator

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
)

// fingerprint identifies a model by its file's header, and by its weights. A stage may know only the header, or neither.
// images is that of the image encoder, and is set only for a job with images.
type fingerprint struct{ header, weights, images string }

const imagesMark = "+mmproj="

// parseFingerprint reads HEADER or HEADER+WEIGHTS, as workers announce it and results show it. A KV type that is not
// the default counts as part of the weights. The result of a job with images adds +mmproj=IMAGES.
func parseFingerprint(text string) fingerprint {
	text, images, _ := strings.Cut(text, imagesMark)
	header, _, _ := strings.Cut(text, "+")
	return fingerprint{header, text[len(header):], images}
}

func (f fingerprint) String() string {
	if f.images == "" {
		return f.header + f.weights
	}
	return f.header + f.weights + imagesMark + f.images
}

// fingerprintFor identifies the weights with which a replica would work on a job that needs an ability.
func (r *replica) fingerprintFor(ability client.Ability) fingerprint {
	f := r.fingerprint
	if ability == client.See && !f.isZero() {
		f.images = r.ImageFingerprint
	}
	return f
}

func (f fingerprint) isZero() bool { return f == fingerprint{} }

// fits reports whether f can stand for the model: each part of f is either unknown or equal to the model's.
func (f fingerprint) fits(model fingerprint) bool {
	return f.isZero() || f.header == model.header && (f.weights == "" || f.weights == model.weights) &&
		(f.images == "" || f.images == model.images)
}

// fullestFingerprint returns the one on a route that says most of the model.
func fullestFingerprint(route []*replica, ability client.Ability) (fullest fingerprint) {
	for _, r := range route {
		if f := r.fingerprintFor(ability); !f.fits(fullest) {
			fullest = f
		}
	}
	return fullest
}

// modelOf names the model on a route.
func modelOf(route []*replica) (name string) {
	for _, r := range route {
		name = cmp.Or(name, r.Model)
	}
	return name
}

func describeModel(r *replica, ability client.Ability) string {
	return fmt.Sprintf("%s (%s)", r.Model, wire.Clip(r.fingerprintFor(ability).String(), 128))
}
