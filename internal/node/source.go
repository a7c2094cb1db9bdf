package node

import (
	"fmt"
	"slices"
	"strings"

	"github.com/sluice/sluice/internal/checkpoint/gguf"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/text/chat"
	"github.com/sluice/sluice/internal/text/tokenizer"
	"github.com/sluice/sluice/internal/vision"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages/builtin"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/prefill"
)

// source is what a model is loaded from, whether at the start or for a job.
type source struct {
	name   string
	file   *gguf.File
	sight  *vision.Model // nil if it cannot see
	stages []string
	config engine.Config      // with a Log
	tuning *tuning            // of the process
	Flags  metrics.ModelFlags // that named the files
}

// language has the steps of loading that a [Model] and a languageModel share, in their order.
type language struct {
	*source
	tok         *tokenizer.Tokenizer // nil without stages
	fingerprint string
	borrower    borrower
}

// fitToStages leaves the stages that a model which generates can run, and fits its config to them.
func (l *language) fitToStages() error {
	if err := l.addSight(); err != nil {
		return err
	}
	// A worker that never decodes has no use for a prediction head.
	l.config.IsSpeculationOff = l.config.IsSpeculationOff || len(l.stages) > 0 && !slices.Contains(l.stages, decode.Name)
	return nil
}

func (l *language) readTokenizer() (err error) {
	if l.tok, err = tokenizer.New(l.file.Metadata); err != nil {
		return fmt.Errorf("%s: %w", l.file.Path, err)
	}
	return nil
}

// identify sets the fingerprint from that of an engine. Without one it takes that of the file, and serves workers of any KV type.
func (l *language) identify(fingerprint string, hasEngine bool) {
	if !hasEngine {
		fingerprint, _, _ = strings.Cut(fingerprint, "+")
	}
	l.fingerprint = chat.Fingerprint(fingerprint, l.file.Metadata)
	if slices.Contains(l.stages, prefill.Name) {
		builtin.LogAssumptions(l.config.Log, l.tok, l.file.Metadata)
	}
}

// running is an engine with the stages that run on it.
type running struct {
	builtin.Set
	Engine *engine.Engine // nil if no stage needs one
}

// run makes the stages for an engine, which may be nil.
func (l *language) run(e *engine.Engine) running {
	if e != nil && l.tok != nil {
		e.SetMarkers(l.tok.IsSpecial)
	}
	l.borrower.engine.Store(e)
	return running{builtin.New(l.stages, e, l.tok, l.file, l.sight, l.fingerprint), e}
}

// stop frees the memory of the image encoder and of r, which may be zero.
func (l *language) stop(r running) {
	if r.Leases != nil {
		r.Leases.Close()
	}
	l.borrower.engine.Store(nil) // or its expert cache would grow
	if r.Engine != nil {
		if err := r.Engine.Close(); err != nil {
			l.config.Log.Warn("the engine did not close cleanly", "error", err)
		}
	}
	if err := l.sight.Unload(); err != nil {
		l.config.Log.Warn("the image encoder did not close cleanly", "error", err)
	}
}

// close closes the files of a model that holds no memory.
func (s *source) close() { NamedFile{File: s.file, Sight: s.sight}.Close() }
