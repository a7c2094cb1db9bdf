package metrics

// FollowerStage is the Stage of a worker that runs no stage, and only computes some layers of a split model.
const FollowerStage = "layers"

// Worker is one replica of one stage, as it last described itself.
type Worker struct {
	Stage string `json:"stage"`
	// Replica names the process, or PROCESS/MODEL if that has several models. Its stages share the name, and their Engine.
	Replica  string `json:"replica"`
	Host     string `json:"host,omitempty"`
	Model    string `json:"model,omitempty"`
	Running  int    `json:"running"`
	Capacity int    `json:"capacity,omitempty"`
	// Layers, such as 12-23, are those that it holds of a split model. Leader is the replica that holds the
	// first of them, once all parts have joined.
	Layers string `json:"layers,omitempty"`
	Leader string `json:"leader,omitempty"`
	// AutoLayers says that the layers come from --layers auto. There are none while it loads or is a spare.
	AutoLayers bool `json:"auto_layers,omitempty"`
	// State is empty for a worker that takes jobs, and otherwise says why it does
	// not: loading, draining, another model, layers that have no worker.
	State  string  `json:"state,omitempty"`
	Flow   Flow    `json:"flow,omitzero"`
	Engine *Engine `json:"engine,omitempty"`
}

// Flow counts what has passed through a worker since its start. It moves while
// jobs run, so two readings give a live rate.
type Flow struct {
	TokensIn  int64 `json:"tokens_in"`
	TokensOut int64 `json:"tokens_out"`
	SentBytes int64 `json:"sent_bytes"` // to the next stage, hand-offs included
}

// Engine is the memory of a process that runs a model.
type Engine struct {
	Sequences    int          `json:"sequences"`
	KVBytes      int64        `json:"kv_bytes"`
	KVLimitBytes int64        `json:"kv_limit_bytes"`
	KVIdleBytes  int64        `json:"kv_idle_bytes"`          // in the prefix cache, and not in KVBytes
	GPU          string       `json:"gpu,omitempty"`          // its index and name
	VRAMBytes    int64        `json:"vram_bytes,omitempty"`   // all that it holds on a GPU
	ExpertCache  *ExpertCache `json:"expert_cache,omitempty"` // absent for a dense model

	// Preemptions counts the times that a sequence lost KV to another.
	Preemptions int64 `json:"preemptions,omitempty"`

	Setup *Setup `json:"setup,omitempty"`
	Share *Share `json:"share,omitempty"` // absent if the model has its process to itself

	// Only a part of a split model has these, which describe all of the model's layers.
	JoinedLayers []int `json:"joined_layers,omitempty"` // that must be in one part with the layer before them
	LayerVisits  []int `json:"layer_visits,omitempty"`  // of a token, by layer; absent without a loop
}

// WithoutHeat returns e, or a copy that lacks ExpertCache.Heat. e may be nil.
func (e *Engine) WithoutHeat() *Engine {
	if e == nil || e.ExpertCache == nil {
		return e
	}
	engine := *e
	engine.ExpertCache = new(*e.ExpertCache)
	engine.ExpertCache.Heat = nil
	return &engine
}

// Share is one model's part of the memory of a process that has several.
type Share struct {
	Bytes  int64 `json:"bytes"` // that it may take while it is loaded
	Loaded bool  `json:"loaded"`
	Loads  int64 `json:"loads"`
	// TakesTurns says that other models use the same memory.
	TakesTurns bool `json:"takes_turns,omitempty"`
	// AllLoadedBytes is the budget with which the process would keep all its models loaded, and AllCachedBytes all their experts too.
	AllLoadedBytes int64 `json:"all_loaded_bytes,omitempty"`
	AllCachedBytes int64 `json:"all_cached_bytes,omitempty"`
}

// ExpertCache is a process's expert cache. Its counts run from the process's start.
type ExpertCache struct {
	Experts
	Policy        string `json:"policy,omitempty"`
	UsedBytes     int64  `json:"used_bytes"`
	CapacityBytes int64  `json:"capacity_bytes"`
	ModelBytes    int64  `json:"model_bytes"` // all experts of the model
	// Pins counts the holds that passes under way have on experts, which cannot be evicted meanwhile.
	Pins int `json:"pins,omitempty"`
	// Warming says that it is being filled in the background, which slows jobs down.
	Warming bool `json:"warming,omitempty"`
	// Packed says that experts are read from a pack.
	Packed bool `json:"packed,omitempty"`
	// HasNewPack says that one has been made since the start, and would be read after the next.
	HasNewPack bool `json:"new_pack,omitempty"`
	// Heat is the use of each expert, by layer and expert, on any common scale.
	Heat [][]uint32 `json:"heat,omitempty"`
	// Curve is the hit rate that other sizes would give, by rising size.
	Curve []CurvePoint `json:"curve,omitempty"`
	// VRAM is absent on a CPU. The sizes above are those of the tier in RAM.
	VRAM *VRAMCache `json:"vram,omitempty"`
}

// VRAMCache is the tier of an expert cache that is on a GPU.
type VRAMCache struct {
	Backend       string `json:"backend"` // offload, cpu or hybrid
	UsedBytes     int64  `json:"used_bytes"`
	CapacityBytes int64  `json:"capacity_bytes"`
	// The speeds of copying experts and of computing them on the CPU, if they were measured at the start.
	LinkBytesPerSecond float64 `json:"link_bytes_per_s,omitempty"`
	CPUBytesPerSecond  float64 `json:"cpu_bytes_per_s,omitempty"`
}

// CurvePoint is the hit rate, from 0 to 1, of an expert cache of some size.
type CurvePoint struct {
	Bytes   int64   `json:"bytes"`
	HitRate float64 `json:"hit_rate"`
}

// Backlog is the state of the durable queue, which all orchestrators share.
type Backlog struct {
	Pending       int64   `json:"pending"` // stored jobs without a result, the running ones too
	JobsPerSecond float64 `json:"jobs_per_s,omitempty"`
	// FinishSeconds estimates when the last pending job ends. Zero is unknown.
	FinishSeconds float64 `json:"estimated_finish_s,omitempty"`
	// Batches counts the named ones that have pending jobs.
	Batches       int     `json:"batches,omitempty"`
	OldestSeconds float64 `json:"oldest_s,omitempty"`
	// UsedShare is how full the queue is, from 0 to 1: in bytes or in jobs, whichever is more.
	UsedShare float64 `json:"used_share,omitempty"`
}
