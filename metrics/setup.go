package metrics

// Setup is the settings of a worker, and what its host has left. Advice works out the values of its flags from it.
type Setup struct {
	Model    ModelFlags `json:"model"`
	Layers   int        `json:"layers,omitempty"`   // of the whole model
	Transfer string     `json:"transfer,omitempty"` // shm or nats, if --transfer forces one
	MaxBatch int        `json:"max_batch,omitempty"`
	// MaxQueued is the most jobs of a batch that run together. Setting --max-batch sets it too.
	MaxQueued int `json:"max_queued,omitempty"`

	Threads int `json:"threads"`
	Cores   int `json:"cores"` // that the process may use
	// FreeCores are those that other programs have lately left to it. Only Linux measures them.
	FreeCores *int `json:"free_cores,omitempty"`

	// MemoryBytes is the budget of the process, and MostMemoryBytes the largest that its host could hold now.
	MemoryBytes     int64 `json:"memory_bytes"`
	MostMemoryBytes int64 `json:"most_memory_bytes,omitempty"`
	Headroom

	CacheBytes int64 `json:"expert_cache_bytes,omitempty"` // before KV takes any of it
	IsCacheSet bool  `json:"expert_cache_set,omitempty"`   // by --expert-cache
	IsPackOff  bool  `json:"pack_off,omitempty"`
	// KVTokens fit in memory, at KVTokenBytes each. A start needs room for LeastKVTokens.
	LeastKVTokens int64 `json:"least_kv_tokens,omitempty"`
	KVTokens      int64 `json:"kv_tokens,omitempty"`
	KVTokenBytes  int64 `json:"kv_token_bytes,omitempty"`
	WeightBytes   int64 `json:"weight_bytes,omitempty"` // in RAM, without the experts
	TakesImages   bool  `json:"takes_images,omitempty"` // their memory grows with the budget

	GPU *GPUSetup `json:"gpu,omitempty"`
}

// Headroom is what a memory has left, and what larger settings would take of it.
type Headroom struct {
	// SlackBytes is what the memory has beyond the least with which these settings start.
	SlackBytes int64 `json:"slack_bytes"`
	// SpareBytes is the part of that which the expert cache does not use. It is negative if the shortest context takes from the cache.
	SpareBytes int64 `json:"spare_bytes"`
	// GrowthBytes is what batches of an automatic size would take first of a larger memory.
	GrowthBytes int64 `json:"growth_bytes,omitempty"`
	// JobBytes and ThreadBytes are at least what one more of --max-batch and of --threads takes.
	JobBytes    int64 `json:"job_bytes,omitempty"`
	ThreadBytes int64 `json:"thread_bytes,omitempty"`
}

// GPUSetup is the settings of a worker's GPU. Its Headroom is that of VRAM.
type GPUSetup struct {
	Headroom
	VRAMRatio    float64 `json:"vram_ratio"`
	AreSlotsSet  bool    `json:"vram_experts_set,omitempty"`
	IsBackendSet bool    `json:"moe_backend_set,omitempty"`
	// FitsHybrid says that the worker would also start with --moe-backend hybrid.
	FitsHybrid bool `json:"fits_hybrid,omitempty"`
	// IsIntegrated says that the GPU's memory is the host's, and so a part of the worker's memory budget.
	IsIntegrated bool `json:"integrated,omitempty"`
}

// ModelFlags are the values with which another worker would load the same model. Each is empty for its default. Since every caller
// of a server may read them, it names a file without its folder.
type ModelFlags struct {
	Name         string `json:"name,omitempty"` // in --model NAME=MODEL
	Model        string `json:"model,omitempty"`
	IsFile       bool   `json:"is_file,omitempty"` // Model is a file or a folder, and no repository
	Quant        string `json:"quant,omitempty"`
	KVType       string `json:"kv_type,omitempty"`
	ChatTemplate string `json:"chat_template,omitempty"`
	// CacheDir is [HiddenDir] on a server.
	CacheDir       string `json:"cache_dir,omitempty"`
	ImageMaxTokens int    `json:"image_max_tokens,omitempty"`
}

// HiddenDir stands for a folder whose path is not told.
const HiddenDir = "DIR"
