package node

import (
	"github.com/sluice/sluice/internal/engine/planner"
	"github.com/sluice/sluice/kernels"
	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/transfer"
)

// describer returns snapshot, with what only the process knows added to its Setup.
func (n *Node) describer(m *source, transport string, snapshot func() *metrics.Engine) func() *metrics.Engine {
	flags := m.Flags
	if m.name != m.file.ModelName() {
		flags.Name = m.name
	}
	if m.config.KVType != kernels.KVF16 {
		flags.KVType = m.config.KVType.String()
	}
	return func() *metrics.Engine {
		e := snapshot()
		if e == nil || e.Setup == nil {
			return e
		}
		s := e.Setup
		s.Model, s.Cores = flags, n.cores
		if host, err := planner.MeasureHost(e); err == nil {
			s.MostMemoryBytes = host.AutoBytes()
		}
		if free := n.load.FreeCores(); free != nil {
			s.FreeCores = new(min(*free, n.cores))
		}
		if transport == transfer.NATS || transport == transfer.SHM {
			s.Transfer = transport
		}
		return e
	}
}
