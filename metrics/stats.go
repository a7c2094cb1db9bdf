package metrics

import (
	"cmp"
	"slices"

	"github.com/sluice/sluice/metrics/internal/values"
)

// Stats says where the time of one job went.
type Stats struct {
	E2E     E2E      `json:"e2e"`
	Stages  []Stage  `json:"stages"`
	Edges   []Edge   `json:"edges"`
	Parts   []Part   `json:"parts,omitempty"` // of a model that is split by layers
	Experts *Experts `json:"experts,omitempty"`
	// Attempts has those that were given up, and then the last. It is empty if the job never had workers.
	Attempts []Attempt `json:"attempts,omitempty"`
	// Ledger and Bottleneck are absent from a running snapshot.
	Ledger     Ledger `json:"ledger_ms,omitempty"`
	Bottleneck string `json:"bottleneck,omitempty"`
}

// E2E is a job from admission to result.
type E2E struct {
	TotalMS float64 `json:"e2e_total_ms"`
	// TotalTokens is the first stage's input plus every stage's output tokens.
	TotalTokens    int     `json:"e2e_total_tokens"`
	CachedTokens   int     `json:"cached_tokens,omitempty"`  // of the prompt, from the prefix cache
	FetchedTokens  int     `json:"fetched_tokens,omitempty"` // of those, from another worker's
	TimePerTokenMS float64 `json:"e2e_time_per_token_ms,omitempty"`
	TTFTMS         float64 `json:"ttft_ms,omitempty"`
	TransfersMS    float64 `json:"transfers_total_time_ms"`
	TransfersBytes int64   `json:"transfers_total_bytes"`
	Retries        int     `json:"retries,omitempty"`
	// BacklogMS is the wait in the durable queue before admission. It is no part of TotalMS, or of the ledger.
	BacklogMS float64 `json:"backlog_ms,omitempty"`
}

// TokensPerSecond is the speed of an answer of so many tokens, after its first. It is zero if that cannot be told.
func (e E2E) TokensPerSecond(completionTokens int) float64 {
	if e.TTFTMS == 0 || completionTokens < 2 {
		return 0
	}
	return values.PerSecond(float64(completionTokens-1), e.TotalMS-e.TTFTMS)
}

// Edge is data that went from one stage to another: the sum of the transfers between the same
// replicas by the same transport. A hop between two parts of a split model stays
// inside its stage, and names their layers. So does the fetch of a prefix, without layers.
type Edge struct {
	FromStage   int     `json:"from_stage"`
	ToStage     int     `json:"to_stage"`
	FromReplica string  `json:"from_replica,omitempty"`
	ToReplica   string  `json:"to_replica,omitempty"`
	FromLayers  string  `json:"from_layers,omitempty"`
	ToLayers    string  `json:"to_layers,omitempty"`
	Transport   string  `json:"transport"` // local, shm or nats
	SizeBytes   int64   `json:"size_bytes"`
	TxMS        float64 `json:"tx_time_ms"`
	InFlightMS  float64 `json:"in_flight_time_ms"`
	RxMS        float64 `json:"rx_decode_time_ms"`
	// StartMS and EndMS count from the job's admission. Only a hand-off in the record of one job has them.
	StartMS float64 `json:"start_ms,omitempty"`
	EndMS   float64 `json:"end_ms,omitempty"`

	UsedSHM   bool `json:"used_shm"`
	Transfers int  `json:"transfers,omitempty"`
	// FetchedTokens is how many of the prompt's tokens a fetch has spared.
	FetchedTokens int `json:"fetched_tokens,omitempty"`
}

// IsFetch reports whether the edge brought a prefix from another worker's cache.
func (e Edge) IsFetch() bool { return e.FromStage == e.ToStage && e.FromLayers == "" }

// Add adds other's transfers, and takes its transport.
func (e *Edge) Add(other Edge) {
	e.Transport = other.Transport
	e.Transfers += other.Transfers
	e.SizeBytes += other.SizeBytes
	e.FetchedTokens += other.FetchedTokens
	e.TxMS += other.TxMS
	e.InFlightMS += other.InFlightMS
	e.RxMS += other.RxMS
}

// TimeMS is the edge's send, in-flight and receive time together.
func (e Edge) TimeMS() float64 { return e.TxMS + e.InFlightMS + e.RxMS }

// Part is the time that one stage's passes spent in one part of a split model. A
// pass that jobs share counts whole for each.
type Part struct {
	StageID      int      `json:"stage_id"`
	Layers       string   `json:"layers"` // such as 12-23
	Replica      string   `json:"replica,omitempty"`
	ComputeMS    float64  `json:"compute_ms"`
	ExpertWaitMS float64  `json:"expert_wait_ms"`
	TableWaitMS  *float64 `json:"table_wait_ms,omitempty"` // only of the part that reads an n-gram table
	QueueWaitMS  float64  `json:"queue_wait_ms"`           // behind other passes
	Experts      *Experts `json:"experts,omitempty"`
	// Hop leads to the next part, or from the last to the first. Only a stage's report has it: in Stats it is an edge.
	Hop *Edge `json:"hop,omitempty"`
}

// AddTo adds p to the entry of sums that has its stage, layers and replica, or else appends it.
// It writes through no pointer, since other records may share them.
func (p Part) AddTo(sums []Part) []Part {
	i := slices.IndexFunc(sums, func(s Part) bool {
		return s.StageID == p.StageID && s.Layers == p.Layers && s.Replica == p.Replica
	})
	if i < 0 {
		return append(sums, p)
	}
	sum := &sums[i]
	sum.ComputeMS += p.ComputeMS
	sum.ExpertWaitMS += p.ExpertWaitMS
	sum.QueueWaitMS += p.QueueWaitMS
	if p.TableWaitMS != nil {
		sum.TableWaitMS = new(values.OrZero(sum.TableWaitMS) + *p.TableWaitMS)
	}
	if p.Experts != nil {
		sum.Experts = new(*cmp.Or(sum.Experts, &Experts{}))
		sum.Experts.Add(*p.Experts)
	}
	if p.Hop != nil && p.Hop.Transfers > 0 {
		sum.Hop = new(*cmp.Or(sum.Hop, &Edge{}))
		sum.Hop.Add(*p.Hop)
	}
	return sums
}

// Ledger divides a job's time along its critical path, in milliseconds. Each
// stage has an entry under its name, beside the entries named below.
type Ledger map[string]float64

// The ledger's entries that are not stages. No stage may take these names.
const (
	LedgerQueue      = "queue"       // waiting for a worker with room
	LedgerModelWait  = "model_wait"  // its model was loading, or waited for the memory of another
	LedgerPreprocess = "preprocess"  // template and tokenizer
	LedgerTransfer   = "transfer"    // data on its way between stages or parts of a model, or a prefix from a peer
	LedgerExpertWait = "expert_wait" // compute stood idle for an expert
	LedgerExpertCopy = "expert_copy" // a GPU stood idle for the copy of an expert from RAM
	LedgerTableWait  = "table_wait"  // compute stood idle for rows of an n-gram table
	LedgerBatchWait  = "batch_wait"  // ready, and not in the running step
	LedgerRetry      = "retry"       // lost to an attempt that failed
	LedgerOther      = "other"       // what nothing measured
)

// LedgerEntries lists those entries.
func LedgerEntries() []string {
	return []string{
		LedgerQueue, LedgerPreprocess, LedgerTransfer, LedgerExpertWait, LedgerExpertCopy, LedgerTableWait, LedgerBatchWait,
		LedgerModelWait, LedgerRetry, LedgerOther,
	}
}

// TotalMS is the sum of the entries.
func (l Ledger) TotalMS() float64 {
	total := 0.0
	for _, ms := range l {
		total += ms
	}
	return total
}

// Bottleneck names the largest entry, the alphabetically first among equals.
func (l Ledger) Bottleneck() string {
	largest, largestMS := "", 0.0
	for name, ms := range l {
		if ms > largestMS || ms == largestMS && name < largest {
			largest, largestMS = name, ms
		}
	}
	return largest
}
