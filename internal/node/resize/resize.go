// Package resize carries an operator's changes of a worker's memory over NATS.
//
// Every worker process answers a roll call with its [Worker]. An operator then sends an order to the subject of one. Both subjects are
// internal, so no other NATS account reaches them. But a NATS token admits submitters to the pipeline's own account, where they can
// have any message sent to any subject, by naming it as a reply subject or through JetStream. No permission prevents that. So there, an
// order must be signed with the operator token.
package resize

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"time"

	"github.com/sluice/sluice/internal/host/memory"
	"github.com/sluice/sluice/internal/wire"
)

// LeastTokenBytes keeps an operator token from being guessed from a signature that was overheard.
const LeastTokenBytes = 16

const maxOrderBytes = 1 << 10

func rollCallSubject(prefix wire.Prefix) string         { return prefix.Internal("resize") }
func orderSubject(prefix wire.Prefix, id string) string { return prefix.Internal("resize." + id) }

// Change has the flags of a resize. One that is nil stays as the worker has it.
type Change struct {
	MemoryBytes *int64 `json:"memory_bytes,omitempty"` // zero is auto
	Cache       *Cache `json:"expert_cache,omitempty"`
}

// Cache is a value of --expert-cache. Zero is auto.
type Cache struct {
	Bytes int64   `json:"bytes,omitempty"`
	Share float64 `json:"share,omitempty"` // of all experts, from 0 to 1
}

// Validate refuses what no command line would give.
func (c Change) Validate() error {
	switch {
	case c.MemoryBytes == nil && c.Cache == nil:
		return errors.New("a resize needs --memory, --expert-cache or both")
	case c.MemoryBytes != nil && *c.MemoryBytes < 0:
		return errors.New("--memory cannot be negative")
	case c.Cache != nil && (c.Cache.Bytes < 0 || !(c.Cache.Share >= 0 && c.Cache.Share <= 1)):
		return errors.New("--expert-cache must be a size, or a share of at most 100%")
	}
	return nil
}

// Division is how a process has divided its memory budget.
type Division struct {
	MemoryBytes  int64   `json:"memory_bytes"`
	MemoryFrom   string  `json:"memory_from"` // "--memory", "machine" or "cgroup"
	Cache        Cache   `json:"expert_cache_flag"`
	HeapBytes    int64   `json:"heap_bytes"`    // Go's memory limit
	RequestBytes int64   `json:"request_bytes"` // of that
	Models       []Model `json:"models"`
}

// Model is one model's part of a Division. On a GPU, the weights, KV and the prefix cache are in VRAM.
type Model struct {
	Name       string `json:"name"`
	Layers     string `json:"layers,omitempty"` // of a split model
	GPU        string `json:"gpu,omitempty"`
	ShareBytes int64  `json:"share_bytes,omitempty"` // in a process with several
	IsLoaded   bool   `json:"loaded"`

	WeightBytes  int64 `json:"weight_bytes"`
	CacheBytes   int64 `json:"expert_cache_bytes,omitempty"` // in RAM, before KV takes any of it
	ExpertBytes  int64 `json:"expert_bytes,omitempty"`       // of all experts
	KVLimitBytes int64 `json:"kv_limit_bytes,omitempty"`
	PrefixBytes  int64 `json:"prefix_cache_bytes,omitempty"`
	Context      int   `json:"context,omitempty"`
	MaxBatch     int   `json:"max_batch,omitempty"`
	PrefillChunk int   `json:"prefill_chunk,omitempty"`
}

// Result is a resize that was done.
type Result struct {
	Before Division      `json:"before"`
	After  Division      `json:"after"`
	Took   time.Duration `json:"took_ns"`
}

// LogAttrs sums the sizes of a process's models.
func (r Result) LogAttrs() []any {
	sums := func(d Division) (cacheBytes, kvBytes int64) {
		for _, m := range d.Models {
			cacheBytes, kvBytes = cacheBytes+m.CacheBytes, kvBytes+m.KVLimitBytes
		}
		return cacheBytes, kvBytes
	}
	size := memory.FormatSize
	cacheBefore, kvBefore := sums(r.Before)
	cacheAfter, kvAfter := sums(r.After)
	return []any{
		"memory", size(r.After.MemoryBytes), "memory_before", size(r.Before.MemoryBytes),
		"expert_cache", size(cacheAfter), "expert_cache_before", size(cacheBefore),
		"kv_limit", size(kvAfter), "kv_limit_before", size(kvBefore), "took", r.Took.Round(time.Millisecond).String(),
	}
}

// The values of Worker.State.
const (
	Loading  = "loading"
	Ready    = "ready"
	Draining = "draining"
)

// Worker is a process's answer to the roll call.
type Worker struct {
	Replica  string    `json:"replica"`
	State    string    `json:"state"`
	Division *Division `json:"division,omitempty"` // absent while it loads, and if it has no budget
	ID       string    `json:"id"`
	// Challenge changes with each order that the worker takes, so that none can be sent twice.
	Challenge string `json:"challenge"`
}

// order is signed as it is sent.
type order struct {
	Replica   string `json:"replica"` // so that whoever answers a roll call cannot have an order signed for another worker
	Challenge string `json:"challenge"`
	Change    Change `json:"change"`
}

const signatureHeader = "Sluice-Signature"

func sign(token string, order []byte) []byte {
	mac := hmac.New(sha256.New, []byte(token))
	mac.Write(order)
	return mac.Sum(nil)
}

// answer is the reply to an order.
type answer struct {
	Result  *Result `json:"result,omitempty"`
	Refusal string  `json:"refusal,omitempty"`
}
