package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/sluice/sluice/metrics/internal/values"
)

// maxParts bounds the parts in one stage's report.
const maxParts = 64

// Request is the record of one job. An orchestrator builds it from the stages' reports with AddStage
// and AddEdge, which turn impossible figures into zero, and completes it with Finish.
type Request struct {
	ID    string `json:"id"`
	Model string `json:"model,omitempty"`
	Label
	// Admitted is the moment from which the times in Stats count.
	Admitted time.Time `json:"admitted,omitzero"`
	Source   Source    `json:"source,omitzero"`
	// TraceID names the job's OpenTelemetry trace, if one is exported.
	TraceID string `json:"trace_id,omitempty"`

	FinishReason string `json:"finish_reason,omitempty"`
	ErrorCode    string `json:"error,omitempty"`
	// ErrorStage names the stage that wrote ErrorMessage. It is empty if the orchestrator did.
	ErrorStage string `json:"error_stage,omitempty"`
	// ErrorMessage is what the job's caller was told. It may quote the job.
	ErrorMessage     string `json:"-"`
	PromptTokens     int    `json:"prompt_tokens"`
	CompletionTokens int    `json:"completion_tokens"`
	Stats            Stats  `json:"stats"`
	// Holdup is absent if the job found workers with room at once.
	Holdup  Holdup  `json:"holdup,omitzero"`
	Rival   Rival   `json:"rival,omitzero"`
	Setback Setback `json:"setback,omitzero"`
	// PauseMS is the longest time between two outputs, if that was far beyond the others.
	PauseMS float64 `json:"pause_ms,omitempty"`
	// Advice says what would have made the job faster, or let it succeed, on the workers as they were then.
	Advice []string `json:"advice,omitempty"`

	// MissWaitMS is the wait for the disk that belongs to counted misses of the expert cache.
	MissWaitMS float64 `json:"-"`
}

// Label has the names that a caller gave to a job, as far as every submitter may know them. That is so for the jobs of the
// durable queue, whose results are announced under those names, unless their batch is private.
type Label struct {
	Batch string `json:"batch,omitempty"`
	// GivenID is set if the job's ID is a hash of it, unless it is free text.
	GivenID string `json:"given_id,omitempty"`
	// BatchHash stands for a Batch that may not be shown, so that those who know the name can list its jobs.
	BatchHash string `json:"batch_hash,omitempty"`
}

// Arrived is when the job was put in the durable queue, or else when it was admitted.
func (r *Request) Arrived() time.Time {
	return r.Admitted.Add(-time.Duration(r.Stats.E2E.BacklogMS * float64(time.Millisecond)))
}

// RouteQueue is the route of a job from the durable queue.
const RouteQueue = "queue"

// Source says how a job came.
type Source struct {
	// Route is the pattern of an HTTP route, such as "POST /v1/completions", or a NATS subject without its prefix, such as "jobs".
	Route string `json:"route,omitempty"`
	// RequestID is the X-Request-Id of an HTTP request, or of a NATS message that has one.
	RequestID string `json:"request_id,omitempty"`
	// IsRequestIDGenerated says that the caller sent none, so that Sluice made it.
	IsRequestIDGenerated bool         `json:"request_id_generated,omitempty"`
	Trace                TraceContext `json:"-"`
}

// TraceContext is a caller's W3C trace context: the values of traceparent and tracestate.
type TraceContext struct{ Parent, State string }

// AddStage adds the report of the job's next stage. experts and parts may be nil.
func (r *Request) AddStage(report Stage, experts *Experts, parts []Part) {
	var stage Stage
	stage.Add(report)
	r.Stats.Stages = append(r.Stats.Stages, stage)
	r.addParts(stage.ID, parts)
	if experts == nil {
		return
	}
	used := experts.measured()
	r.Stats.Experts = cmp.Or(r.Stats.Experts, &Experts{})
	r.Stats.Experts.Add(used)
	if used.Misses > 0 { // prefill reads experts too, and counts no look-ups
		r.MissWaitMS += used.WaitMS - cmp.Or(used.GPU, &GPUExperts{}).CopyWaitMS
	}
}

// addParts adds a stage's parts, which are in the order of their layers, and moves their hops to the edges.
func (r *Request) addParts(stageID int, parts []Part) {
	malformed := func(p Part) bool {
		_, ok := values.ParseLayers(p.Layers)
		return !ok
	}
	if len(parts) > maxParts || slices.ContainsFunc(parts, malformed) {
		return
	}
	for i, from := range parts {
		if from.Hop != nil && from.Hop.Transfers > 0 {
			hop, to := *from.Hop, parts[(i+1)%len(parts)]
			hop.FromStage, hop.FromReplica, hop.FromLayers = stageID, from.Replica, from.Layers
			hop.ToStage, hop.ToReplica, hop.ToLayers = stageID, to.Replica, to.Layers
			r.AddEdge(hop)
		}
		part := Part{
			StageID: stageID, Layers: from.Layers, Replica: from.Replica, ComputeMS: values.Measured(from.ComputeMS),
			ExpertWaitMS: values.Measured(from.ExpertWaitMS), QueueWaitMS: values.Measured(from.QueueWaitMS),
		}
		if from.TableWaitMS != nil {
			part.TableWaitMS = new(values.Measured(*from.TableWaitMS))
		}
		if from.Experts != nil {
			part.Experts = new(from.Experts.measured())
			part.Experts.Prediction = nil // the job's record has it
		}
		r.Stats.Parts = append(r.Stats.Parts, part)
	}
}

// AddEdge adds one transfer, or the sum of e.Transfers of them.
func (r *Request) AddEdge(e Edge) {
	e.TxMS, e.InFlightMS, e.RxMS = values.Measured(e.TxMS), values.Measured(e.InFlightMS), values.Measured(e.RxMS)
	e.SizeBytes, e.Transfers = values.Measured(e.SizeBytes), max(1, values.Measured(e.Transfers))
	e.UsedSHM, e.FetchedTokens = e.Transport == "shm", values.Measured(e.FetchedTokens)
	r.Stats.Edges = append(r.Stats.Edges, e)
}

// Finish derives the sums and rates of a job that took total from its admission. It keeps the ledger, and puts the
// rest of total under "other". The ledger is nil for a snapshot of a running job.
func (r *Request) Finish(total time.Duration, ledger Ledger) {
	s := &r.Stats
	r.PromptTokens, r.CompletionTokens = values.Measured(r.PromptTokens), values.Measured(r.CompletionTokens)
	s.E2E.TotalMS = values.Measured(Milliseconds(total))
	slices.SortStableFunc(s.Stages, func(a, b Stage) int { return a.ID - b.ID }) // the encoder runs first, and has the last number
	for i := range s.Stages {
		stage := &s.Stages[i]
		stage.deriveRates(s.Edges)
		if i == 0 {
			s.E2E.TotalTokens += stage.TokensIn
		}
		s.E2E.TotalTokens += stage.TokensOut
	}
	if s.E2E.TotalTokens > 0 {
		s.E2E.TimePerTokenMS = s.E2E.TotalMS / float64(s.E2E.TotalTokens)
	}
	for _, edge := range s.Edges {
		s.E2E.TransfersMS += edge.TimeMS()
		s.E2E.TransfersBytes += edge.SizeBytes
		s.E2E.FetchedTokens += edge.FetchedTokens
	}
	if ledger == nil {
		return
	}
	for name, ms := range ledger {
		ledger[name] = values.Measured(ms)
	}
	ledger[LedgerOther] += max(0, s.E2E.TotalMS-ledger.TotalMS())
	s.Ledger, s.Bottleneck = ledger, ledger.Bottleneck()
}

func (e Experts) measured() Experts {
	count, ms := values.Measured[int64], values.Measured[float64]
	e.Hits, e.Misses, e.BytesRead, e.WaitMS = count(e.Hits), count(e.Misses), count(e.BytesRead), ms(e.WaitMS)
	e.Skipped, e.Prefetched, e.PrefetchUsed = count(e.Skipped), count(e.Prefetched), count(e.PrefetchUsed)
	if g := e.GPU; g != nil {
		e.GPU = &GPUExperts{
			Backend: fmt.Sprintf("%.32s", g.Backend), VRAMHits: count(g.VRAMHits), VRAMMisses: count(g.VRAMMisses),
			MissesCopied: count(g.MissesCopied), MissesOnCPU: count(g.MissesOnCPU), BytesCopied: count(g.BytesCopied),
			CopyMS: ms(g.CopyMS), CopyWaitMS: min(ms(g.CopyWaitMS), e.WaitMS), CPUMS: ms(g.CPUMS),
		}
	}
	return e
}
