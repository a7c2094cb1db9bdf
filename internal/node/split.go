package node

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/split"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/postprocess"
	"github.com/sluice/sluice/stages/prefill"
	"github.com/sluice/sluice/transfer"
)

// EngineStages names the stages that need an engine. A part of a split model serves all of them.
func EngineStages() []string { return []string{prefill.Name, decode.Name} }

func needsEngine(stage string) bool { return slices.Contains(EngineStages(), stage) }

// stagesOfPart returns what a part runs when it is asked for the named stages. A follower computes for its leader's.
// A leader has the vocabulary anyway, and adds postprocess, so that the parts alone make a pipeline.
func stagesOfPart(info engine.Info, names []string) []string {
	if info.Range.First > 0 {
		return slices.DeleteFunc(slices.Clone(names), needsEngine)
	}
	return append(EngineStages(), postprocess.Name)
}

func (m *Model) isSplit() bool {
	if m.Engine == nil {
		return false
	}
	info := m.Engine.Info()
	return info.Range.End-info.Range.First < info.Layers
}

// startPart makes the node's model look for its other parts, and ties the model's stages to their ring.
func (n *Node) startPart(config *stages.Config) (err error) {
	m, info := n.Model, n.Model.Engine.Info()
	self := protocol.Part{
		Weights: protocol.Weights{Model: m.name, Fingerprint: m.fingerprint, Arithmetic: info.ISA},
		First:   info.Range.First, End: info.Range.End, Layers: info.Layers,
	}
	if self.Replica, self.Host, err = protocol.NameWorker(config.Replica); err != nil {
		return err
	}
	detail := m.Engine.Part()
	detail.Name, self.Release = self.Replica, detail.Release
	if self.Detail, err = json.Marshal(detail); err != nil {
		return err
	}
	e := &ringEngine{model: m}
	n.Part, err = split.Start(n.Conn, split.Config{
		Self: self, Engine: e, Clock: wire.NewClock(config.ClockOffset), Log: n.config.Log,
		Transport: transfer.Config{Prefix: n.config.Prefix, NoSharedMemory: config.Transfer == transfer.NATS, SegmentDir: config.SegmentDir},
	})
	if err != nil {
		return err
	}
	config.Transfer = "" // the KV is spread over the parts, so it passes from prefill to decode by reference
	for i, spec := range m.Specs {
		if needsEngine(spec.Name) {
			m.Specs[i].Stage = &ringStage{stage: spec.Stage, part: n.Part, engine: e}
			m.Specs[i].Part = string(n.Part.Said().ID)
		}
	}
	return nil
}

// ringStage is a stage whose engine leads a ring. When the ring breaks, its jobs are tried again.
type ringStage struct {
	stage  stages.Stage
	part   *split.Part
	engine *ringEngine
}

func (s *ringStage) Process(ctx context.Context, task *stages.Task) error {
	s.engine.calls.Add(1)
	defer s.engine.calls.Add(-1)
	err := s.stage.Process(ctx, task)
	if err != nil && s.engine.Err() != nil {
		return protocol.ErrPartLost.Withf("%v", err) // a spare may take this part's place
	}
	if !errors.Is(err, ring.ErrBroken) {
		return err
	}
	if cause, ok := errors.AsType[*client.Error](err); ok {
		return cause // that the ring's end was given
	}
	if s.part.Said().Membership.Joined {
		return protocol.ErrPartLost.Withf("%v", err) // the engine was the first to know
	}
	return protocol.ErrPartLeft.Withf("%v", err) // the job came after the end, so it was not the cause
}

// ringEngine is a model's engine as package ring knows it.
type ringEngine struct {
	model *Model
	calls atomic.Int64 // of its stages, under way
}

func (e *ringEngine) Context() int             { return e.model.Engine.Info().Context }
func (e *ringEngine) IsBusy() bool             { return e.calls.Load() > 0 }
func (e *ringEngine) Err() error               { return e.model.Err() }
func (e *ringEngine) Figures() *metrics.Engine { return e.model.snapshot() }

func (e *ringEngine) Join(members []protocol.Part, send func([]byte)) (split.Link, error) {
	parts := make([]ring.PartInfo, len(members))
	for i, member := range members {
		if err := json.Unmarshal(member.Detail, &parts[i]); err != nil {
			return nil, fmt.Errorf("the limits of the part with layers %s are unreadable: %w", member.Range(), err)
		}
	}
	link, err := e.model.Engine.Join(parts, send)
	if err != nil {
		return nil, err
	}
	return link, nil
}
