package tables

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// SummaryTables renders the sum of all jobs, the ledger, stages and edges, and the advice.
func SummaryTables(s metrics.Summary) string {
	var out strings.Builder
	writeGrids(&out, summaryGrids(s)...)
	writeAdvice(&out, s.Advice)
	return out.String()
}

// StatusTables renders what [SummaryTables] does, and the workers. Its end, which is what a terminal shows, is in plain words.
func StatusTables(s metrics.Summary) string {
	var out strings.Builder
	writeGrids(&out, append(summaryGrids(s), workerGrid(s), engineGrid(s.Workers))...)
	out.WriteString("\n")
	writeOverview(&out, s)
	out.WriteString("\n")
	writeAdvice(&out, s.Advice)
	out.WriteString("To find a slow or a failed job: sluice stats --failed, or sluice stats --slowest\n")
	return out.String()
}

func summaryGrids(s metrics.Summary) []*grid {
	return []*grid{
		overallGrid(s), refusalGrid(s.Refused), modelGrid(s.Models), ledgerGrid(s), stageSummaryGrid(s.Stages), partGrid(s.Parts),
		edgeGrid(s.Edges),
	}
}

func writeGrids(out *strings.Builder, grids ...*grid) {
	for _, g := range grids {
		g.render(out)
		for _, note := range g.notes {
			paragraph(out, "Note:", note)
		}
	}
}

func overallGrid(s metrics.Summary) *grid {
	g := &grid{title: "Overall Summary"}
	g.add("e2e_requests", cmp.Or(count(s.Requests), "0"))
	g.add("e2e_wall_time_ms", decimal(s.WallMS))
	g.add("e2e_total_tokens", count(s.TotalTokens))
	g.add("e2e_avg_tokens_per_s", decimal(s.TokensPerSecond))
	g.add("e2e_avg_time_per_request_ms", decimal(s.WallPerRequestMS))
	g.add("input_preprocess_time_ms", decimal(s.PreprocessMS))
	for _, stage := range s.Stages {
		g.add(fmt.Sprintf("e2e_stage_%d_wall_time_ms", stage.ID), decimal(stage.WallMS))
	}
	addLatency(g, "latency", s.Latency)
	addLatency(g, "ttft", s.TTFT)
	g.add("prompt_tokens", count(s.PromptTokens))
	g.add("completion_tokens", count(s.CompletionTokens))
	g.add("cached_tokens", count(s.CachedTokens))
	g.add("fetched_tokens", count(s.FetchedTokens))
	g.add("drafted_tokens", count(s.DraftedTokens))
	g.add("accepted_tokens", count(s.AcceptedTokens))
	g.add("running", count(s.Running))
	g.add("waiting", count(s.Waiting))
	for _, code := range slices.Sorted(maps.Keys(s.Failed)) {
		g.add("failed."+code, count(s.Failed[code]))
	}
	for _, reason := range slices.Sorted(maps.Keys(s.Retried)) {
		g.add("retried."+reason, count(s.Retried[reason]))
	}
	addExperts(g, s.Experts)
	g.add("vram", byteSize(s.VRAMBytes))
	if s.Orchestrators > 1 {
		g.add("orchestrators", count(s.Orchestrators))
	}
	if b := s.Backlog; b != nil && b.Pending > 0 {
		g.add("backlog_pending", count(b.Pending))
		g.add("backlog_jobs_per_s", decimal(b.JobsPerSecond))
		if b.FinishSeconds > 0 {
			g.add("backlog_estimated_finish", time.Duration(b.FinishSeconds*float64(time.Second)).Round(time.Second).String())
		}
	}
	return g
}

func addLatency(g *grid, name string, l *metrics.Latency) {
	if l != nil {
		g.add(name+"_mean_ms", decimal(l.MeanMS))
		g.add(name+"_p50_ms", decimal(l.P50MS))
		g.add(name+"_p90_ms", decimal(l.P90MS))
		g.add(name+"_p99_ms", decimal(l.P99MS))
	}
}

func refusalGrid(refusals []metrics.Refusal) *grid {
	g := &grid{title: "Refused", heads: []string{"code", "status", "requests"}}
	for _, r := range refusals {
		g.add(r.Route, r.Code, count(r.Status), count(r.Count))
	}
	return g
}

// modelGrid is empty for a single model, whose sums are the overall ones.
func modelGrid(models []metrics.ModelSummary) *grid {
	g := &grid{title: "Models", heads: []string{"requests", "failed", "prompt_tokens", "completion_tokens", "ms_per_request"}}
	if len(models) == 1 {
		return g
	}
	for _, m := range models {
		g.add(m.Name, cmp.Or(count(m.Requests), "0"), count(m.Failed), count(m.PromptTokens), count(m.CompletionTokens),
			decimal(m.TotalMS/float64(max(1, m.Requests))))
	}
	return g
}

func ledgerGrid(s metrics.Summary) *grid {
	g := &grid{title: "Ledger", heads: []string{"total_ms", "ms_per_request", "share"}}
	for _, entry := range values.LargestFirst(s.Ledger) {
		ms := s.Ledger[entry]
		g.add(entry, decimal(ms), decimal(ms/float64(max(1, s.Requests))), percent(ms, s.Ledger.TotalMS()))
	}
	return g
}

func stageSummaryGrid(stages []metrics.StageSummary) *grid {
	type stage = metrics.StageSummary
	g := &grid{title: "Stages", heads: each(stages, func(s stage) string { return fmt.Sprint(s.ID, " ", s.Name) })}
	row := func(label string, cell func(stage) string) { addEach(g, stages, label, cell) }
	row("requests", func(s stage) string { return count(s.Requests) })
	row("num_tokens_in", func(s stage) string { return count(s.TokensIn) })
	row("num_tokens_out", func(s stage) string { return count(s.TokensOut) })
	row("stage_gen_time_ms", func(s stage) string { return decimal(s.GenMS) })
	row("wall_time_ms", func(s stage) string { return decimal(s.WallMS) })
	row("busy_share", func(s stage) string { return percent(s.BusyShare, 1) })
	row("tokens_in_per_s", func(s stage) string { return decimal(s.TokensInPerSecond) })
	row("tokens_out_per_s", func(s stage) string { return decimal(s.TokensOutPerSecond) })
	return g
}

// A terminal shows no more workers than this, in rows and in columns.
const maxWorkerRows, maxWorkerColumns = 48, 8

// groupWorkers adds up the replicas that have the same stage, model, layers and state.
func groupWorkers(workers []metrics.Worker) (groups []metrics.Worker) {
	var sizes []int
	for _, w := range workers {
		i := slices.IndexFunc(groups, func(g metrics.Worker) bool {
			return g.Stage == w.Stage && g.Model == w.Model && g.Layers == w.Layers && g.State == w.State
		})
		if i < 0 {
			groups, sizes = append(groups, w), append(sizes, 1)
			continue
		}
		sizes[i]++
		g := &groups[i]
		g.Replica, g.Host, g.Leader = fmt.Sprint(sizes[i], " workers"), "", ""
		g.Running, g.Capacity = g.Running+w.Running, g.Capacity+w.Capacity
	}
	return groups
}

func workerGrid(s metrics.Summary) *grid {
	g := &grid{title: "Workers", heads: []string{"stage", "host", "model", "jobs", "state"}}
	workers := s.Workers
	if len(workers) > maxWorkerRows {
		workers = groupWorkers(workers)
		g.notes = append(g.notes, "Workers that are alike share a row. `sluice stats --json` lists each.")
	}
	for _, w := range workers {
		jobs, state := fmt.Sprint(w.Running, " / ", w.Capacity), cmp.Or(w.State, "ready")
		if w.Stage == metrics.FollowerStage {
			jobs = ""
			if w.State == "" && w.Leader != "" {
				state = "follows " + w.Leader
			}
		}
		if len(w.State) > maxCellWidth {
			state = "see the note"
			if note := w.Replica + ": " + w.State; !slices.Contains(g.notes, note) {
				g.notes = append(g.notes, note)
			}
		}
		g.add(w.Replica, strings.TrimSpace(w.Stage+" "+w.Layers), w.Host, w.Model, jobs, state)
	}
	for _, stage := range s.Stages {
		if !stage.IsUnneeded && !slices.ContainsFunc(s.Workers, func(w metrics.Worker) bool { return w.Stage == stage.Name }) {
			g.add("-", stage.Name, "", "", "", "no worker")
		}
	}
	return g
}

func describeShare(share *metrics.Share) string {
	switch {
	case share == nil:
		return ""
	case share.Loaded:
		return byteSize(share.Bytes)
	}
	return byteSize(share.Bytes) + ", not loaded"
}

func engineGrid(all []metrics.Worker) *grid {
	type worker = metrics.Worker
	workers := slices.DeleteFunc(slices.Clone(all), func(w worker) bool { return w.Engine == nil })
	g := &grid{title: "Memory"}
	if len(workers) > maxWorkerColumns {
		g.notes = append(g.notes, fmt.Sprintf("These are %d of %d workers. `sluice stats --json` has all.", maxWorkerColumns, len(workers)))
		workers = workers[:maxWorkerColumns]
	}
	g.heads = each(workers, func(w worker) string { return w.Replica })
	addEach(g, workers, "share", func(w worker) string { return describeShare(w.Engine.Share) })
	addEach(g, workers, "loads", func(w worker) string { return count(cmp.Or(w.Engine.Share, &metrics.Share{}).Loads) })
	addEach(g, workers, "kv_sequences", func(w worker) string { return count(w.Engine.Sequences) })
	addEach(g, workers, "kv_used", func(w worker) string { return byteSize(w.Engine.KVBytes) })
	addEach(g, workers, "kv_idle", func(w worker) string { return byteSize(w.Engine.KVIdleBytes) })
	addEach(g, workers, "kv_limit", func(w worker) string { return byteSize(w.Engine.KVLimitBytes) })
	addEach(g, workers, "gpu", func(w worker) string { return w.Engine.GPU })
	addEach(g, workers, "vram", func(w worker) string { return byteSize(w.Engine.VRAMBytes) })

	type cache = metrics.ExpertCache
	caches := make([]cache, len(workers))
	for i, w := range workers {
		if w.Engine.ExpertCache != nil {
			caches[i] = *w.Engine.ExpertCache
		}
	}
	addEach(g, caches, "expert_policy", func(c cache) string { return c.Policy })
	addEach(g, caches, "expert_cache_used", func(c cache) string { return byteSize(c.UsedBytes) })
	addEach(g, caches, "expert_cache_capacity", func(c cache) string { return byteSize(c.CapacityBytes) })
	addEach(g, caches, "all_experts", func(c cache) string { return byteSize(c.ModelBytes) })
	addEach(g, caches, "experts_without_room", func(c cache) string { return byteSize(max(0, c.ModelBytes-c.CapacityBytes)) })
	addEach(g, caches, "expert_hit_rate", func(c cache) string { return hitRate(&c.Experts) })
	addEach(g, caches, "experts_read", func(c cache) string { return byteSize(c.BytesRead) })

	for i, c := range caches {
		caches[i].VRAM, caches[i].GPU = cmp.Or(c.VRAM, &metrics.VRAMCache{}), cmp.Or(c.GPU, &metrics.GPUExperts{})
	}
	addEach(g, caches, "moe_backend", func(c cache) string { return c.VRAM.Backend })
	addEach(g, caches, "expert_vram_used", func(c cache) string { return byteSize(c.VRAM.UsedBytes) })
	addEach(g, caches, "expert_vram_capacity", func(c cache) string { return byteSize(c.VRAM.CapacityBytes) })
	addEach(g, caches, "expert_vram_hit_rate", func(c cache) string { return vramHitRate(c.GPU) })
	addEach(g, caches, "experts_copied", func(c cache) string { return byteSize(c.GPU.BytesCopied) })
	addEach(g, caches, "link_bytes_per_s", func(c cache) string { return byteSize(int64(c.VRAM.LinkBytesPerSecond)) })
	addEach(g, caches, "cpu_bytes_per_s", func(c cache) string { return byteSize(int64(c.VRAM.CPUBytesPerSecond)) })
	return g
}
