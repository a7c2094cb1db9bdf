package tables

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/sluice/sluice/metrics"
	"github.com/sluice/sluice/metrics/internal/values"
)

// requestTables renders one job: end to end, by stage, part and edge, and its timing.
func requestTables(r metrics.Request) string {
	var out strings.Builder
	s := r.Stats
	g := grid{title: "Request " + r.ID}
	g.add("error", r.ErrorCode)
	g.add("backlog_ms", decimal(s.E2E.BacklogMS))
	g.add("e2e_total_ms", decimal(s.E2E.TotalMS))
	g.add("e2e_total_tokens", count(s.E2E.TotalTokens))
	g.add("cached_tokens", count(s.E2E.CachedTokens))
	g.add("fetched_tokens", count(s.E2E.FetchedTokens))
	g.add("e2e_time_per_token_ms", decimal(s.E2E.TimePerTokenMS))
	g.add("ttft_ms", decimal(s.E2E.TTFTMS))
	g.add("transfers_total_time_ms", decimal(s.E2E.TransfersMS))
	g.add("transfers_total_bytes", count(s.E2E.TransfersBytes))
	g.add("retries", count(s.E2E.Retries))
	addExperts(&g, s.Experts)
	g.render(&out)

	stageGrid(s.Stages).render(&out)
	partGrid(s.Parts).render(&out)
	edgeGrid(s.Edges).render(&out)

	out.WriteString(timingLine(s) + "\n")
	return out.String()
}

// timingLine is one line, for grep, so it leaves out the ledger's smallest entries if they do not fit.
func timingLine(s metrics.Stats) string {
	const more = " + ..."
	line, sign := fmt.Sprintf("Timing: %.1f ms", s.E2E.TotalMS), "="
	for _, entry := range values.LargestFirst(s.Ledger) {
		if s.Ledger[entry] < 0.05 {
			break
		}
		term := fmt.Sprintf(" %s %s %.1f", sign, fit(entry, maxCellWidth), s.Ledger[entry])
		if len(line+term+more) > pageWidth {
			return line + more
		}
		line, sign = line+term, "+"
	}
	return line
}

func addExperts(g *grid, e *metrics.Experts) {
	if e == nil {
		return
	}
	g.add("expert_hits", count(e.Hits))
	g.add("expert_misses", count(e.Misses))
	g.add("expert_hit_rate", hitRate(e))
	g.add("expert_bytes_read", count(e.BytesRead))
	g.add("expert_wait_ms", decimal(e.WaitMS))
	g.add("experts_skipped", count(e.Skipped))
	g.add("experts_prefetched", count(e.Prefetched))
	g.add("expert_prefetch_used", count(e.PrefetchUsed))
	if gpu := e.GPU; gpu != nil {
		g.add("moe_backend", gpu.Backend)
		g.add("expert_vram_hits", count(gpu.VRAMHits))
		g.add("expert_vram_hit_rate", vramHitRate(gpu))
		g.add("expert_ram_hits", count(max(0, e.Hits-gpu.VRAMHits)))
		g.add("expert_misses_copied", count(gpu.MissesCopied))
		g.add("expert_misses_on_cpu", count(gpu.MissesOnCPU))
		g.add("expert_bytes_copied", count(gpu.BytesCopied))
		g.add("expert_copy_ms", decimal(gpu.CopyMS))
		g.add("expert_copy_wait_ms", decimal(gpu.CopyWaitMS))
		g.add("expert_cpu_ms", decimal(gpu.CPUMS))
	}
	if p := e.Prediction; p != nil {
		source := p.Source
		if p.Fallback {
			source += " (fallback)"
		}
		g.add("prediction_source", source)
		g.add("prediction_size", count(p.Size))
		g.add("prediction_used", count(p.Used))
		g.add("prediction_confidence", decimal(p.Confidence))
	}
}

func hitRate(e *metrics.Experts) string { return percent(float64(e.Hits), float64(e.Hits+e.Misses)) }

func vramHitRate(gpu *metrics.GPUExperts) string {
	return percent(float64(gpu.VRAMHits), float64(gpu.VRAMHits+gpu.VRAMMisses))
}

func stageGrid(stages []metrics.Stage) *grid {
	type stage = metrics.Stage
	g := &grid{title: "Stages", heads: each(stages, func(s stage) string { return fmt.Sprint(s.ID, " ", s.Name) })}
	row := func(label string, cell func(stage) string) { addEach(g, stages, label, cell) }
	row("replica", func(s stage) string { return s.Replica })
	row("batch_id", func(s stage) string { return count(s.BatchID) })
	row("batch_size", func(s stage) string { return count(s.BatchSize) })
	row("num_tokens_in", func(s stage) string { return count(s.TokensIn) })
	row("num_tokens_out", func(s stage) string { return count(s.TokensOut) })
	row("drafted_tokens", func(s stage) string { return count(s.DraftedTokens) })
	row("accepted_tokens", func(s stage) string { return count(s.AcceptedTokens) })
	row("start_ms", func(s stage) string { return decimal(s.StartMS) })
	row("stage_gen_time_ms", func(s stage) string { return decimal(s.GenMS) })
	row("input_wait_ms", func(s stage) string { return decimal(s.InputWaitMS) })
	row("postprocess_time_ms", func(s stage) string { return decimal(s.PostprocessMS) })
	row("tokens_per_s", func(s stage) string { return decimal(s.TokensPerSecond) })
	row("output_type", func(s stage) string { return s.OutputType })
	row("output_units", func(s stage) string { return count(s.OutputUnits) })
	row("time_to_first_output_ms", func(s stage) string { return decimal(s.FirstOutputMS) })
	row("time_per_output_unit_ms", func(s stage) string { return decimal(s.TimePerUnitMS) })
	row("output_gap_p50_ms", func(s stage) string { return decimal(nearestRank(s.GapsMS, 0.5)) })
	row("output_gap_max_ms", func(s stage) string { return decimal(nearestRank(s.GapsMS, 1)) })
	row("rx_bytes_per_s", func(s stage) string { return byteSize(int64(s.ReceiveBytesPerSecond)) })

	var names []string
	for _, s := range stages {
		names = slices.AppendSeq(names, maps.Keys(s.Figures))
	}
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		// The prefix keeps a stage's own figure from posing as one of ours.
		row("figures."+name, func(s stage) string { return strings.TrimSuffix(decimal(s.Figures[name].Value), ".000") })
	}
	return g
}

func nearestRank(samples []float64, share float64) float64 {
	if len(samples) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(samples))[int(math.Ceil(share*float64(len(samples))))-1]
}

func partGrid(parts []metrics.Part) *grid {
	type part = metrics.Part
	g := &grid{title: "Parts", heads: each(parts, func(p part) string { return fmt.Sprint(p.StageID, ": layers ", p.Layers) })}
	row := func(label string, cell func(part) string) { addEach(g, parts, label, cell) }
	row("replica", func(p part) string { return p.Replica })
	row("compute_ms", func(p part) string { return decimal(p.ComputeMS) })
	row("expert_wait_ms", func(p part) string { return decimal(p.ExpertWaitMS) })
	row("table_wait_ms", func(p part) string { return decimal(values.OrZero(p.TableWaitMS)) })
	row("queue_wait_ms", func(p part) string { return decimal(p.QueueWaitMS) })
	experts := func(p part) *metrics.Experts { return cmp.Or(p.Experts, &metrics.Experts{}) }
	row("expert_hit_rate", func(p part) string { return hitRate(experts(p)) })
	row("expert_bytes_read", func(p part) string { return count(experts(p).BytesRead) })
	return g
}

func edgeName(e metrics.Edge) string {
	if e.FromLayers != "" {
		return fmt.Sprintf("%d: %s -> %s", e.FromStage, e.FromLayers, e.ToLayers)
	}
	if e.IsFetch() {
		return fmt.Sprint("prefix -> ", e.ToStage)
	}
	return fmt.Sprint(e.FromStage, " -> ", e.ToStage)
}

func edgeGrid(edges []metrics.Edge) *grid {
	type edge = metrics.Edge
	g := &grid{title: "Edges", heads: each(edges, edgeName)}
	row := func(label string, cell func(edge) string) { addEach(g, edges, label, cell) }
	row("from_replica", func(e edge) string { return e.FromReplica })
	row("to_replica", func(e edge) string { return e.ToReplica })
	row("transport", func(e edge) string { return e.Transport })
	row("transfers", func(e edge) string { return count(e.Transfers) })
	row("size_bytes", func(e edge) string { return count(e.SizeBytes) })
	row("tx_time_ms", func(e edge) string { return decimal(e.TxMS) })
	row("in_flight_time_ms", func(e edge) string { return decimal(e.InFlightMS) })
	row("rx_decode_time_ms", func(e edge) string { return decimal(e.RxMS) })
	return g
}
