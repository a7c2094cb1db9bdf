// Package builtin puts together the stages that run a language model: encode, prefill, decode and postprocess.
// It serves the sluice program, and is no promise to other programs.
package builtin

import (
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/device"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/internal/generation"
	"github.com/sluice/sluice/stages/internal/lease"
	"github.com/sluice/sluice/stages/postprocess"
	"github.com/sluice/sluice/stages/prefill"
)

// manyJobs is the capacity of prefill and postprocess. Only decode limits the jobs, since it holds their KV.
const manyJobs = 4096

// Set is the built-in stages of one process.
type Set struct {
	Specs []stages.Spec
	// Leases is nil without decode. The caller must Serve it, and Close it before the engine.
	Leases *lease.Table
}

// New makes the named stages of one model. Only prefill and decode need an engine. sight is nil for a model that cannot see, whose
// encode stage then embeds texts on the engine.
func New(
	names []string, e *engine.Engine, tok *tokenizer.Tokenizer, file *gguf.File, sight *vision.Model, fingerprint string,
) (set Set) {
	if len(names) == 0 {
		return set
	}
	var info engine.Info
	if e != nil {
		info = e.Info()
	}
	language := generation.NewLanguage(tok.Vocabulary, file.Metadata)
	set.Specs = Describe(names, info, sight, file.ModelName(), fingerprint)
	for i := range set.Specs {
		switch spec := &set.Specs[i]; spec.Name {
		case encode.Name:
			if sight != nil {
				spec.Stage = encode.NewPictures(sight)
			} else {
				spec.Stage = encode.NewDecoder(e, tok, checkpoint.EmbeddingOf(&file.Header))
			}
		case prefill.Name:
			spec.Stage = prefill.New(e, tok, file.Metadata, language, sight)
		case decode.Name:
			set.Leases = lease.New(e)
			spec.Stage = decode.New(e, tok.Vocabulary, file.Metadata, set.Leases, language)
			if e.IsUnattended() {
				spec.Concurrency = info.MaxBackground
			}
		case postprocess.Name:
			spec.Stage = postprocess.New(tok.Vocabulary, file.Metadata)
		}
	}
	return set
}

// Describe returns the specs of the named stages without their Stage, so that a worker can announce a model before it is loaded.
func Describe(names []string, info engine.Info, sight *vision.Model, model, fingerprint string) (specs []stages.Spec) {
	for _, name := range names {
		spec := stages.Spec{
			Name: name, Model: model, Context: info.Context, Fingerprint: fingerprint, Concurrency: info.MaxBatch, Numerics: info.Numerics,
		}
		if sight != nil && (name == encode.Name || name == prefill.Name) {
			spec.ImageFingerprint = sight.Fingerprint
		}
		switch name {
		case encode.Name:
			spec.Queue, spec.Ranked = manyJobs, true
			if sight != nil { // its rows are the same for any KV type and context
				spec.Concurrency, spec.Context, spec.Numerics = manyJobs, 0, device.CPUNumerics
				spec.Fingerprint, _, _ = strings.Cut(fingerprint, "+")
				spec.Unread = []string{stages.UnreadKwargs, stages.UnreadTools}
			}
		case prefill.Name:
			spec.Queue, spec.Ranked = manyJobs, true
		case decode.Name:
			spec.Queue, spec.Ranked = -1, true
			spec.Unread = []string{stages.UnreadPrompt, stages.UnreadMessages, stages.UnreadKwargs, stages.UnreadLooseTools}
			// The engine lets only as many prompts start as KV holds. It cannot hold back those of another worker.
			if slices.Contains(names, prefill.Name) {
				spec.QueuedCapacity = info.MaxBackground
			}
		case postprocess.Name:
			spec.Concurrency, spec.Numerics = manyJobs, ""
			spec.Unread = []string{stages.UnreadPrompt, stages.UnreadMessages, stages.UnreadKwargs}
		}
		specs = append(specs, spec)
	}
	return specs
}
