// Package advice says what held a job or a pipeline back, and what to change.
//
// It names a remedy only for a limit that the jobs were measured to reach. A remedy is a whole command, or a whole set of flags
// for a named worker, which its host can hold. Package aggregate is its caller, and it is no promise to other programs.
package advice

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// Kind tells the remedies apart.
type Kind int

// Every kind but Finding has flags or a command, in backquotes.
const (
	Finding Kind = iota // says what the time was
	StartStage
	StartPart
	AddWorker
	MaxBatch
	KVMemory
	ExpertCache
	Pack
	ModelMemory
	Threads
	Transfer
	DrainTimeout
	MoveLayers
	VRAM
	Hybrid
	SpreadPrompts
	ImageTokens
	QueueLimit
	UsePack

	// Kinds is the number of kinds.
	Kinds
)

// Item is one paragraph of advice.
type Item struct {
	Kind Kind
	Text string
}

// Texts returns the items' paragraphs. It is never nil.
func Texts(items []Item) []string {
	texts := make([]string, len(items))
	for i, item := range items {
		texts[i] = item.Text
	}
	return texts
}

// Pipeline is what advice knows beside the jobs.
type Pipeline struct {
	Stages  []string // that should have workers
	Workers []metrics.Worker
	// Models has the flags of each model that has had a worker, by name.
	Models map[string]metrics.ModelFlags
	// OnDemand names the models whose workers are started when they have jobs.
	OnDemand []string
	// URL and Prefix say where other processes join. The URL is empty if none can, as in `sluice run`.
	URL, Prefix string
	// IsLoading says that the orchestrator's own process will have a worker, once its model is loaded.
	IsLoading bool
	Overload  metrics.Overload
}

const (
	// quickMS is the time under which nobody asks why a job was slow.
	quickMS = 100
	// An entry that is not the bottleneck is explained from this share of the time.
	leastShare = 0.1
)

// IsQuick reports whether a job was too short for advice.
func IsQuick(job *metrics.RecentRequest) bool {
	return job.TotalMS < quickMS && job.ErrorCode != noWorker
}

// The codes of errors that advice tells apart.
const (
	noWorker  = "no_worker"
	deadline  = "deadline"
	cancelled = "cancelled"
)

// ForJob advises on a job that has just ended.
func (p *Pipeline) ForJob(job *metrics.RecentRequest) []Item {
	var items []Item
	if job.ErrorCode != "" && (job.ErrorCode == noWorker || job.Evidence.Holdup.Cause == metrics.HoldupWorker) {
		items = p.missingWorkers(job.Model, job.Evidence.Holdup.Stage)
	}
	if len(items) > 0 {
		return items
	}
	outcome := ""
	switch job.ErrorCode {
	case "":
	case deadline:
		outcome = "The job timed out. "
	case cancelled:
		outcome = "The job was cancelled. "
	default:
		outcome = "The job failed. "
	}
	c := inquiry{Pipeline: p, jobs: []metrics.RecentRequest{*job}, ledger: job.Ledger, totalMS: job.TotalMS, isTroubled: outcome != ""}
	return c.run(outcome+"The bottleneck was", "its "+duration(job.TotalMS))
}

// ForJobs advises on recent jobs, newest first, so that yesterday's cold start does not hide today's trouble. areWaiting says that
// other jobs want workers.
func (p *Pipeline) ForJobs(jobs []metrics.RecentRequest, areWaiting bool) (items []Item) {
	c := inquiry{Pipeline: p, jobs: jobs, ledger: metrics.Ledger{}}
	addMissing := func(model, stage string) {
		for _, item := range p.missingWorkers(model, stage) {
			if !slices.Contains(items, item) {
				items = append(items, item)
			}
		}
	}
	if areWaiting {
		stopped := p.stoppedModels()
		if len(stopped) > 0 {
			items = append(items, Item{Finding, fmt.Sprintf("No worker runs for %s. With --expect-model, jobs wait until one is started "+
				"on demand. If none comes, look at the autoscaler.", strings.Join(stopped, ", "))})
		}
		addUnlessStopped := func(model, stage string) {
			if len(stopped) == 0 || model != "" && !slices.Contains(stopped, model) {
				addMissing(model, stage)
			}
		}
		for _, model := range p.modelNames() {
			addUnlessStopped(model, "")
		}
		if slices.Contains(p.Stages, encode) && !slices.ContainsFunc(p.Workers, func(w metrics.Worker) bool { return w.Stage == encode }) {
			addUnlessStopped(p.absentModel(), encode)
		}
	}
	for _, job := range jobs {
		c.totalMS += job.TotalMS
		for entry, ms := range job.Ledger {
			c.ledger[entry] += ms
		}
		if job.ErrorCode == noWorker {
			addMissing(job.Model, job.Evidence.Holdup.Stage)
		}
	}
	c.isTroubled = len(items) > 0 || p.Overload.Requests > 0
	return slices.Concat(items, p.explainOverload(), c.run("The bottleneck is", "recent jobs' time"))
}

// inquiry looks into the ledger of some jobs.
type inquiry struct {
	*Pipeline
	jobs    []metrics.RecentRequest // newest first
	ledger  metrics.Ledger          // their sum
	totalMS float64

	remedies []Item
	said     []string
	// normalEntries counts those whose time was nobody's fault. isTroubled says that something else is amiss.
	normalEntries int
	isTroubled    bool
	// hasSpentMemory says that a remedy takes memory. A second one would count on the same bytes, and both together might not start.
	hasSpentMemory bool
}

// run explains the bottleneck, and then each other large entry.
func (c *inquiry) run(opening, whole string) (items []Item) {
	for i, entry := range values.LargestFirst(c.ledger) {
		share := c.ledger[entry] / c.totalMS
		if !(share > 0) || i > 0 && share < leastShare {
			break
		}
		before := len(c.remedies)
		heading := fmt.Sprintf("Another %.0f%% went to %s.", 100*share, entry)
		if i == 0 {
			heading = fmt.Sprintf("%s %s, with %.0f%% of %s.", opening, entry, 100*share, whole)
		}
		items = append(items, Item{Finding, sentences(heading, c.explainWithPause(entry))})
		items = append(items, c.remedies[before:]...)
	}
	if len(items) > 0 && len(items) == c.normalEntries && !c.isTroubled {
		items[0].Text += " Nothing needs changing."
	}
	return items
}

// normal returns the finding for an entry that needs no remedy.
func (c *inquiry) normal(finding string) string {
	c.normalEntries++
	return finding
}

// once returns a sentence that several entries share, the first time.
func (c *inquiry) once(sentence string) string {
	if slices.Contains(c.said, sentence) {
		return ""
	}
	c.said = append(c.said, sentence)
	return sentence
}

// explain says what an entry's time was, and proposes its remedies.
func (c *inquiry) explain(entry string) string {
	switch entry {
	case metrics.LedgerQueue:
		return c.explainQueue()
	case metrics.LedgerBatchWait:
		return c.explainBatchWait()
	case metrics.LedgerModelWait:
		return c.explainModelWait()
	case metrics.LedgerTransfer:
		return c.explainTransfer()
	case metrics.LedgerRetry:
		return c.explainRetry()
	case metrics.LedgerExpertWait:
		return sentences(c.explainExpertWait(), c.slowestPart())
	case metrics.LedgerExpertCopy:
		return c.explainExpertCopy()
	case metrics.LedgerTableWait:
		return sentences("Rows of the n-gram table were read from disk. Only a faster disk would help.", c.slowestPart())
	case metrics.LedgerPreprocess:
		return c.normal("That was the chat template and the tokenizer.")
	case metrics.LedgerOther:
		return "No stage accounts for it: look for an overloaded host, or a slow link to NATS."
	case prefill, decode, encode:
		return c.explainCompute(entry)
	}
	return c.normal("That was the stage's own work.")
}

// propose adds a remedy, unless there is one of its kind.
func (c *inquiry) propose(kind Kind, format string, args ...any) {
	if !slices.ContainsFunc(c.remedies, func(item Item) bool { return item.Kind == kind }) {
		c.remedies = append(c.remedies, Item{kind, fmt.Sprintf(format, args...)})
	}
}

// witness returns the job with the most time in an entry, among those that show something. It is nil unless they have a quarter
// of the entry's time, since a remedy for the few would not shrink it.
func (c *inquiry) witness(entry string, shows func(*metrics.RecentRequest) bool) (found *metrics.RecentRequest) {
	shownMS := 0.0
	for i := range c.jobs {
		if job := &c.jobs[i]; shows(job) {
			shownMS += job.Ledger[entry]
			if found == nil || job.Ledger[entry] > found.Ledger[entry] {
				found = job
			}
		}
	}
	if shownMS < c.ledger[entry]/4 {
		return nil
	}
	return found
}

// slowest returns the job with the most time in an entry.
func (c *inquiry) slowest(entry string) *metrics.RecentRequest {
	return c.witness(entry, func(*metrics.RecentRequest) bool { return true })
}

func sentences(parts ...string) string {
	return strings.Join(slices.DeleteFunc(parts, func(s string) bool { return s == "" }), " ")
}

func duration(ms float64) string {
	d := time.Duration(ms * float64(time.Millisecond))
	if d < time.Second {
		return d.Round(time.Millisecond).String()
	}
	return d.Round(100 * time.Millisecond).String()
}

// percent never rounds a part to nothing, or to the whole.
func percent(part, whole int64) string {
	switch share := float64(part) / float64(whole); {
	case share < 0.01:
		return "under 1%"
	case share > 0.99:
		return "over 99%"
	default:
		return fmt.Sprintf("%.0f%%", 100*share)
	}
}

// counted words a number of things.
func counted(n int, thing string) string {
	if n == 1 {
		return "1 " + thing
	}
	return humanize.Comma(int64(n)) + " " + thing + "s"
}

func roughly(v float64) string {
	if v < 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.0f", v)
}
