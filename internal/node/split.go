package node

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/sluice/sluice/internal/engine"
	"github.com/sluice/sluice/internal/engine/ring"
	"github.com/sluice/sluice/internal/split"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/internal/wire/protocol"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/stages"
	"github.com/sluice/sluice/stages/decode"
	"github.com/sluice/sluice/stages/encode"
	"github.com/sluice/sluice/stages/postprocess"
	"github.com/sluice/sluice/stages/prefill"
	"github.com/sluice/sluice/transfer"
)

// EngineStages names the stages that need an engine. A part of a split model serves all of them.
func EngineStages() []string { return []string{prefill.Name, decode.Name} }

func needsEngine(stage string) bool { return slices.Contains(EngineStages(), stage) }

// HasEngine reports whether a model that generates needs an engine for the named stages.
func HasEngine(names []string) bool { return slices.ContainsFunc(names, needsEngine) }

// stagesOfPart returns what a part runs when it is asked for the named stages. A follower computes for its leader's.
// A leader has the vocabulary anyway, and adds postprocess, so that the parts alone make a pipeline.
func stagesOfPart(info engine.Info, names []string) []string {
	if info.Range.First > 0 {
		return slices.DeleteFunc(slices.Clone(names), needsEngine)
	}
	if slices.Contains(names, encode.Name) {
		return AllStages()
	}
	return append(EngineStages(), postprocess.Name)
}

// startPart makes the node's model look for its other parts, and ties the model's stages to their ring.
func (n *Node) startPart(config *stages.Config) (err error) {
	m, info := n.Model, n.Model.Engine.Info()
	self := protocol.PartStatus{
		Weights: protocol.Weights{Model: m.name, Fingerprint: m.fingerprint, Numerics: info.Numerics},
		First:   info.Range.First, End: info.Range.End, Layers: info.Layers,
	}
	self.Replica, self.Host, err = protocol.NameWorker(config.Replica)
	if err != nil {
		return err
	}
	self.Release = m.Engine.Part().Release
	n.Part, err = split.Start(n.Conn, split.Config{
		Self: self, Engine: splitEngine{m.Engine, self.Replica, config.Engine},
		Clock: wire.NewClock(config.ClockOffset), Log: n.config.Log, Group: n.group,
		Transport: transfer.Config{
			Prefix: n.config.Prefix, NoSharedMemory: config.Transfer == transfer.NATS, SegmentDir: config.SegmentDir,
		},
	})
	if err != nil {
		return err
	}
	config.Transfer = "" // the KV is spread over the parts, so it passes from prefill to decode by reference
	for i, spec := range m.Specs {
		if needsEngine(spec.Name) {
			n.Part.Lead(&m.Specs[i], ring.ErrBroken)
		}
	}
	return nil
}

// splitEngine is an engine as package split knows it.
type splitEngine struct {
	*engine.Engine
	replica  string
	snapshot func() *metrics.Engine
}

func (e splitEngine) Snapshot() *metrics.Engine { return e.snapshot() }

func (e splitEngine) Detail() json.RawMessage {
	part := e.Part()
	part.Name = e.replica
	detail, _ := json.Marshal(part) // numbers and strings cannot fail
	return detail
}

func (e splitEngine) Join(members []*protocol.PartStatus, send func([]byte)) (split.Link, error) {
	parts := make([]ring.PartInfo, len(members))
	for i, member := range members {
		if err := json.Unmarshal(member.Detail, &parts[i]); err != nil {
			return nil, fmt.Errorf("the limits of the part with layers %s are unreadable: %w", member.Range(), err)
		}
	}
	return e.Engine.Join(parts, send)
}
