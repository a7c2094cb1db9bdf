package protocol

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/sluice/sluice/client"
	"github.com/sluice/sluice/internal/wire"
	"github.com/sluice/sluice/metrics"
)

// MaxReplicaBytes is the longest name that the stats take.
const MaxReplicaBytes = 128

// NameWorker returns the names of this process's worker and its host. An empty name stands for the host's and the process id.
func NameWorker(name string) (replica, host string, err error) {
	host, _ = os.Hostname() // without a name, the worker only loses a hint for routing
	if len(name) > MaxReplicaBytes || !utf8.ValidString(name) {
		return "", host, fmt.Errorf("a replica's name must be up to %d bytes of UTF-8 (found %q)", MaxReplicaBytes,
			wire.Clip(name, 40))
	}
	return cmp.Or(name, cmp.Or(wire.Clip(host, 100), "worker")+"-"+strconv.Itoa(os.Getpid())), host, nil
}

// NameModelWorker names the worker of a process's model in stats. Where the model's name is too long, its number stands for it.
func NameModelWorker(process, model string, index int) string {
	if name := process + "/" + model; len(name) <= MaxReplicaBytes {
		return name
	}
	return fmt.Sprintf("%s/%d", wire.Clip(process, MaxReplicaBytes-16), index+1)
}

// Beat is an orchestrator's sign of life.
type Beat struct {
	Version int    `json:"v"`
	Inbox   string `json:"inbox"`
	// Hello asks every worker to announce itself at once.
	Hello bool `json:"hello,omitempty"`
	// Extra says that the beat is not one of the regular ones, by which its sender measures silence.
	Extra bool `json:"extra,omitempty"`
	Gone  bool `json:"gone,omitempty"`
}

// Member is what every worker says of itself in its heartbeat, whether it runs stages or is a part of a split model.
type Member struct {
	Version int `json:"v"`
	// Replica is a name for people, and may be used again.
	Replica string `json:"replica"`
	Host    string `json:"host,omitempty"`
	// Draining says that the worker wants no new jobs, and Gone that it has stopped.
	Draining bool `json:"draining,omitempty"`
	Gone     bool `json:"gone,omitempty"`
	// Fault says why the worker can run no jobs at present.
	Fault string `json:"fault,omitempty"`
	// Engine comes with some of the heartbeats.
	Engine *metrics.Engine `json:"engine,omitempty"`
}

// Weights says which model a stage or a part computes, and with what.
type Weights struct {
	Model string `json:"model,omitempty"`
	// Fingerprint identifies the weights. A stage with none pairs with any.
	Fingerprint string `json:"fingerprint,omitempty"`
	// Numerics names the arithmetic, such as "cpu" or "cuda". Two that differ may compute different bits.
	Numerics string `json:"arithmetic,omitempty"`
}

// Announcement is a worker's heartbeat, and all that orchestrators know of it.
type Announcement struct {
	Member
	Inbox  string       `json:"inbox"` // new at each start
	NowNS  int64        `json:"now_ns,omitempty"`
	Stages []StageState `json:"stages"`
	// MemoryBytes bounds the footprints of the jobs that are bound to the worker, together. Zero is no limit.
	MemoryBytes int64 `json:"memory_bytes,omitempty"`
	// Models has the models whose jobs can start in the worker's process, in the order in which they are preferred.
	Models []client.Model `json:"models,omitempty"`
	// KeepsJobs says that a job must stay on this worker for each next stage that it has.
	KeepsJobs bool `json:"keeps_jobs,omitempty"`
	// Prefixes is absent if the worker does not tell which prefixes it holds.
	Prefixes *PrefixNews `json:"prefixes,omitempty"`
}

// The values in StageState.Unread. Package stages describes them.
const (
	UnreadPrompt     = "prompt"
	UnreadMessages   = "messages"
	UnreadKwargs     = "chat_template_kwargs"
	UnreadTools      = "tools"
	UnreadLooseTools = "loose_tools"
)

// StageState is one stage of a worker.
type StageState struct {
	Stage string `json:"stage"`
	// Capacity is how many jobs may be bound to it, and Concurrency how many of them run at once.
	Capacity    int `json:"capacity"`
	Concurrency int `json:"concurrency,omitempty"`
	// Ranked says that the stage pauses a job for one that outranks it, which may so be bound beyond Capacity.
	Ranked bool `json:"ranked,omitempty"`
	// QueuedCapacity takes the place of Capacity for jobs of the durable queue, if it is larger.
	QueuedCapacity int `json:"queued_capacity,omitempty"`
	// Unread has the fields of a job that the stage can do without. It gets all others.
	Unread []string `json:"unread,omitempty"`
	// Fetches says that the stage heeds RouteStep.FetchBytes, and so can take a job that does not fit in a frame.
	Fetches bool `json:"fetches,omitempty"`
	// Reports says that the stage answers a KindCancel frame that asks for its report.
	Reports bool `json:"reports,omitempty"`
	Weights
	// ImageFingerprint identifies the image encoder's weights, if the stage makes or takes the rows of images.
	ImageFingerprint string `json:"image_fingerprint,omitempty"`
	// VectorLength is how many values the model makes of a text, if it embeds and that is known.
	VectorLength int `json:"vector_length,omitempty"`
	// Context is how many tokens a prompt and its answer may have together, if the stage has a limit.
	Context int          `json:"context,omitempty"`
	Flow    metrics.Flow `json:"flow,omitzero"`
	// Part is set if the stage runs on the ring that this part leads. Such stages serve a job together or not at all.
	Part PartID `json:"part,omitempty"`

	// Working has the attempts that are being worked on, each with a number that changes as it progresses.
	Working map[string]int64 `json:"working,omitempty"`
	// Waiting has the attempts that have waited for another stage since the last announcement.
	// An attempt that no stage is working on has lost a message.
	Waiting []string `json:"waiting,omitempty"`
}

// KVTypeHint returns advice to append to a text that lists fingerprints which differ. It is empty unless one names a KV type.
func KVTypeHint(text string) string {
	if strings.Contains(text, "+kv=") {
		return "; the same weights with another --kv-type count as another model"
	}
	return ""
}
