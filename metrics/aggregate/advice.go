package aggregate

import (
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// advise says what holds the pipeline back, and what to change. It looks at the
// recent jobs only, so that yesterday's cold start does not hide today's trouble.
func advise(s *metrics.Summary) []string {
	advice := []string{}
	for _, stage := range s.Stages {
		if s.Waiting+int(s.Failed["no_worker"]) > 0 && !stage.IsUnneeded && readyWorkers(s.Workers, stage.Name) == 0 {
			advice = append(advice, fmt.Sprintf("Stage %s has no worker that takes jobs: start %s.", stage.Name,
				workerOf(stage.Name)))
		}
	}
	recent := sumRecent(s.Recent)
	if bottleneck := recent.Ledger.Bottleneck(); bottleneck != "" {
		advice = append(advice, fmt.Sprintf("The bottleneck is %s, with %.0f%% of the time of recent jobs. %s",
			bottleneck, 100*recent.Ledger[bottleneck]/recent.TotalMS, remedy(bottleneck, s)))
		if recent.Ledger[metrics.LedgerExpertWait] >= 0.05*recent.TotalMS {
			advice = append(advice, adviseOnExperts(recent.Decoding, s.Workers)...)
		}
		if bottleneck == "decode" || recent.Ledger[metrics.LedgerExpertCopy] >= 0.05*recent.TotalMS {
			advice = append(advice, adviseOnGPU(s.Workers)...)
		}
		advice = append(advice, adviseOnParts(s.Recent, s.Workers)...)
	}
	for _, w := range s.Workers {
		if e := w.Engine; e != nil && e.KVLimitBytes > 0 && float64(e.KVBytes) > 0.9*float64(e.KVLimitBytes) {
			bound := "--memory"
			if e.VRAMBytes > 0 {
				bound = "--vram-ratio"
			}
			advice = append(advice, fmt.Sprintf(
				"KV on %s is at %.0f%% of its limit, where jobs are set aside and recomputed: raise %s or lower --max-batch.",
				w.Replica, 100*float64(e.KVBytes)/float64(e.KVLimitBytes), bound))
		}
	}
	return advice
}

// sumRecent adds up the jobs that succeeded.
func sumRecent(requests []metrics.RecentRequest) metrics.RecentRequest {
	sum := metrics.RecentRequest{Ledger: metrics.Ledger{}}
	for _, r := range requests {
		if r.ErrorCode == "" && r.TotalMS > 0 {
			sum.TotalMS += r.TotalMS
			sum.Decoding.Tokens += r.Decoding.Tokens
			sum.Decoding.TimeMS += r.Decoding.TimeMS
			sum.Decoding.ExpertHits += r.Decoding.ExpertHits
			sum.Decoding.ExpertMisses += r.Decoding.ExpertMisses
			sum.Decoding.ExpertWaitMS += r.Decoding.ExpertWaitMS
			addAll(sum.Ledger, r.Ledger)
		}
	}
	return sum
}

func remedy(bottleneck string, s *metrics.Summary) string {
	switch bottleneck {
	case metrics.LedgerQueue:
		return "Jobs wait for a worker with room: raise --max-batch, or add workers."
	case metrics.LedgerBatchWait:
		return "Jobs are ready while the engine steps others: raise --max-batch, or give prefill and decode workers of their own. " +
			"In a large batch this is normal, and only more --memory lets more jobs run together."
	case metrics.LedgerExpertWait:
		return "Compute stands idle while experts are read: raise --expert-cache (and --memory), or use a faster disk."
	case metrics.LedgerExpertCopy:
		return "The GPU stands idle while experts are copied to it: choose a smaller GGUF file or --quant, or give them more VRAM."
	case metrics.LedgerTableWait:
		return "Compute stands idle while rows of the n-gram table are read, which no cache holds: " +
			"put the model on a disk that is quick at small reads, such as a local NVMe drive."
	case metrics.LedgerModelWait:
		return "Jobs wait for their model to load. If that goes on, the models take turns in memory: raise --memory, " +
			"or give one a worker of its own."
	case metrics.LedgerPreprocess:
		return "Templates and tokenizing take that long: shorten the prompts, or send token ids."
	case metrics.LedgerRetry:
		return "Attempts fail and are made again: the log says why. If workers are stopped on purpose, raise --drain-timeout."
	case metrics.LedgerOther:
		return "No stage accounts for it: look for a starved host or a slow link to NATS."
	case metrics.LedgerTransfer:
		if len(sumNewestSplit(s.Recent)) > 0 {
			return "Every token crosses each hop between the model's parts: " +
				"use fewer parts, or a faster link between them and NATS."
		}
		overNATS := func(e metrics.Edge) bool { return e.Transport == "nats" && e.FromStage == 0 && e.FromLayers == "" }
		if slices.ContainsFunc(s.Edges, overNATS) {
			return "Hand-offs go through NATS: put the stages on one host or in one process, " +
				"with --transfer auto and room in /dev/shm."
		}
		return "Hand-offs are copied between stages: run them in one process (--stage A,B), with --transfer auto."
	case "prefill":
		threads, workers := "raise --threads if cores are free, ", "add prefill workers"
		if s.VRAMBytes > 0 || s.Experts != nil && s.Experts.GPU != nil {
			threads = ""
		}
		if len(sumNewestSplit(s.Recent)) > 0 {
			workers = "use more parts"
		}
		return "It is bound by arithmetic: " + threads + workers + ", or shorten the prompts."
	case "encode":
		return "It is bound by arithmetic: raise --threads if cores are free, add encode workers, or send fewer or smaller inputs."
	case "decode":
		return "It is bound by memory bandwidth: choose a smaller GGUF file or --quant, or raise --threads if cores are free."
	}
	return fmt.Sprintf("If jobs wait for each other there, start %s beside those that run.", workerOf(bottleneck))
}

// workerOf says what to start for a stage. `sluice worker` has only the built-in ones.
func workerOf(stage string) string {
	if slices.Contains([]string{"prefill", "decode", "postprocess", "encode"}, stage) {
		return "`sluice worker --stage " + stage + "`"
	}
	return "your program for " + stage
}

// adviseOnExperts looks at the worker that has waited longest for experts.
func adviseOnExperts(recent metrics.Decoding, workers []metrics.Worker) []string {
	var cache *metrics.ExpertCache
	for _, w := range workers {
		if w.Engine != nil && w.Engine.ExpertCache != nil && (cache == nil || w.Engine.ExpertCache.WaitMS > cache.WaitMS) {
			cache = w.Engine.ExpertCache
		}
	}
	if cache == nil {
		return nil
	}
	if cache.CapacityBytes >= cache.ModelBytes {
		return []string{"The expert cache has room for every expert, so that wait ends once each has been read."}
	}
	var advice []string
	if line, ok := predictLargerCache(recent, cache); ok {
		advice = append(advice, line)
	}
	if !cache.Packed {
		advice = append(advice, "`sluice experts pack` makes each miss one read, with nothing to convert.")
	}
	return advice
}

// predictLargerCache finds the smallest size on the curve that saves half of the misses, or else the one that saves most,
// and a job's speed of decoding at that size. It assumes that only the wait for experts shrinks, as the misses do.
// The curve gives only the ratio of misses, because the measured rate also has prefetch and the cold start in it.
func predictLargerCache(recent metrics.Decoding, cache *metrics.ExpertCache) (string, bool) {
	missesNow := 1 - hitRateAt(cache.Curve, cache.CapacityBytes)
	var size int64
	left := 0.95 // the share of misses that remain; a smaller gain gets no advice
	for _, point := range cache.Curve {
		if ratio := (1 - point.HitRate) / missesNow; point.Bytes > cache.CapacityBytes && ratio < left && left > 0.5 {
			size, left = point.Bytes, max(0, ratio)
		}
	}
	hitRate, hasLookups := metrics.Experts{Hits: recent.ExpertHits, Misses: recent.ExpertMisses}.HitRate()
	if size == 0 || !hasLookups || recent.ExpertWaitMS >= recent.TimeMS {
		return "", false
	}
	tokens, savedMS := float64(recent.Tokens), recent.ExpertWaitMS*(1-left)
	return fmt.Sprintf("%s more (--expert-cache %.0fMiB): hits %.0f%% to %.0f%%, about %s to %s tokens/s.",
		humanize.IBytes(uint64(size-cache.CapacityBytes)), math.Ceil(float64(size)/(1<<20)), 100*hitRate,
		100*(1-(1-hitRate)*left),
		roughly(values.PerSecond(tokens, recent.TimeMS)), roughly(values.PerSecond(tokens, recent.TimeMS-savedMS))), true
}

// hitRateAt interpolates the curve, which starts at no hits for no room.
func hitRateAt(curve []metrics.CurvePoint, bytes int64) float64 {
	var below metrics.CurvePoint
	for _, above := range curve {
		if above.Bytes > bytes {
			return below.HitRate + (above.HitRate-below.HitRate)*float64(bytes-below.Bytes)/float64(above.Bytes-below.Bytes)
		}
		below = above
	}
	return below.HitRate
}

func roughly(v float64) string {
	if v < 10 {
		return fmt.Sprintf("%.1f", v)
	}
	return fmt.Sprintf("%.0f", v)
}
