package node

import (
	"cmp"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/checkpoint"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/internal/node/residency"
	"github.com/sluice/sluice/internal/node/resize"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/encode"
)

// sharedModel is one of the models of a Shared process.
type sharedModel interface {
	residency.Model
	common() *member
	// measure returns what the model needs when it is loaded, and the size of its vocabulary, which is always in memory.
	measure() (needs planner.Needs, vocab int, err error)
	// prepare sets the member's share, and all that follows from it.
	prepare(share residency.Share) error
	// needsWith is the first result of measure, for other sizes of the expert cache.
	needsWith(sizes planner.Sizes) (planner.Needs, error)
	// checkResize returns the error that resize would give now. The sizes have the model's share as their memory.
	checkResize(sizes planner.Sizes) error
	resize(sizes planner.Sizes) error
	division() resize.Model
	// presentSpecs has the limits of each stage as they are now.
	presentSpecs() []stages.Spec
	err() error
	progress() int64
	snapshot() *metrics.Engine
}

// member is what all kinds of sharedModel have.
type member struct {
	source
	loads atomic.Int64

	// These are set before the first job.
	share  residency.Share
	specs  []stages.Spec
	offers []client.Model
	slot   *residency.Slot
	conn   *nats.Conn
	prefix wire.Prefix
	inbox  string
	worker *stages.Worker

	releaseFiles func()         // nil without experts
	limits       *stages.Limits // from the last resize, without Specs; nil before the first
}

func (m *member) common() *member { return m }

func (m *member) close() {
	if m.releaseFiles != nil {
		m.releaseFiles()
	}
	m.source.close()
}

func (m *member) presentSpecs() []stages.Spec { return m.specs }

// newSharedModel returns the kind of model that a file holds, for those of the named stages that it has. The model owns the file,
// also with an error.
func newSharedModel(f NamedFile, names []string, config engine.Config, tuning *tuning) (model sharedModel, err error) {
	purpose, isEncoder := checkpoint.PurposeOf(&f.File.Header), checkpoint.IsEncoder(&f.File.Header)
	model = newLanguageModel(purpose != checkpoint.Generate)
	if isEncoder {
		model = &bertModel{}
	}
	m := model.common()
	config.Log = cmp.Or(config.Log, slog.New(slog.DiscardHandler)).With("model", f.Name)
	m.source = source{name: f.Name, file: f.File, sight: f.Sight, stages: names, config: config, tuning: tuning, Flags: f.Flags}
	switch {
	case purpose == checkpoint.Generate:
		return model, nil
	case !slices.Contains(names, encode.Name):
		return model, fmt.Errorf("it can only %s, which needs the stage %s", purpose, encode.Name)
	}
	m.stages = []string{encode.Name}
	return model, checkpoint.CheckPurpose(&f.File.Header)
}
