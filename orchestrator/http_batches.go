package orchestrator

import "github.com/sluice/sluice/orchestrator/internal/batches"

// startBatches makes an orchestrator that has the durable queue take part in running the batches of /v1/batches.
func (o *Orchestrator) startBatches() {
	if o.config.Queue != nil {
		o.batches = batches.Start(o.conn, batches.Config{
			Prefix: o.prefix, Allowance: o.allowance, FreeBytes: o.config.Queue.FreeBytes, Log: o.config.Log,
		})
	}
}

// Batches has the files and batches of OpenAI's API, and is nil without Config.Queue. It is exported only for package httpapi.
// Other modules cannot name its type.
func (o *Orchestrator) Batches() *batches.Service { return o.batches }
