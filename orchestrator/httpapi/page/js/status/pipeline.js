// The stages and the parts of a split model, as boxes with the edges between them.

/** @import { Edge, Part, StageSummary, Summary, Worker } from "../types.js" */
/** @import { Rates } from "./rates.js" */
import { coloured } from "../colours.js";
import { byId, element, meter, note, say, show } from "../dom.js";
import { ABSENT, dotted, duration, edgeMS, number, percent, processOf, size, sum } from "../format.js";

const MAX_WORKER_LINES = 12;

/**
 * One line for each process, unless the replicas of its models differ in their state. In a large fleet, those with a state come first.
 * @param {Worker[]} workers of one stage, or of one range of layers
 * @param {(alike: Worker[]) => string} activity of a process that has no state
 */
function workerLines(workers, activity) {
  /** @type {Map<string, Worker[]>} */
  const byName = new Map();
  for (const w of workers) {
    const name = dotted(processOf(w.replica, w.model), w.state);
    byName.set(name, [...byName.get(name) ?? [], w]);
  }
  const groups = [...byName];
  if (groups.length > MAX_WORKER_LINES) groups.sort(([, a], [, b]) => Number(!a[0].state) - Number(!b[0].state));
  const lines = groups.slice(0, MAX_WORKER_LINES).map(([name, alike]) =>
    alike[0].state ? note(name, true) : note(dotted(name, activity(alike))));
  return groups.length > lines.length ? [...lines, note(`and ${groups.length - lines.length} more`)] : lines;
}

/** @param {Worker[]} workers */
function runningJobs(workers) {
  const running = sum(workers.map((w) => w.running));
  return running ? `${running} running` : "idle";
}

/** @param {Summary} summary @param {Rates} rates @param {StageSummary} stage */
function stageBox(summary, rates, stage) {
  const workers = summary.workers.filter((w) => w.stage === stage.stage);
  const tokensIn = sum(workers.map((w) => w.flow?.tokens_in ?? 0));
  const tokensOut = sum(workers.map((w) => w.flow?.tokens_out ?? 0));
  // A stage that takes far more tokens than it gives, like prefill, is measured by its input.
  const side = tokensIn > 2 * tokensOut ? "in" : "out";
  const hasTokens = tokensIn + tokensOut > 0;
  const live = hasTokens ? rates.ofFlow(stage.stage, `tokens_${side}`) : rates.of((s) => s.stages[stage.stage_id]?.requests ?? 0);
  const speed = stage[`tokens_${side}_per_s`];
  return coloured(element("div", "stage",
    element("h3", "", stage.stage),
    element("p", "value", number(workers.length ? live : undefined), element("small", "", hasTokens ? ` tokens/s ${side}` : " jobs/s")),
    speed !== undefined && note(`${number(speed)} tokens/s while it works`),
    workers.length ? workerLines(workers, runningJobs) : note("no worker", true),
  ), stage.stage);
}

/** @param {string} amount @param {boolean} isFlowing @param {Edge[]} edges @param {string} otherwise */
function edgeBox(amount, isFlowing, edges, otherwise) {
  const meanMS = sum(edges.map(edgeMS)) / sum(edges.map((e) => e.transfers ?? 1));
  const transports = [...new Set(edges.map((e) => e.transport))].join(", ");
  return element("div", isFlowing ? "edge flowing" : "edge",
    element("p", "", amount), element("div", "arrow"), note(edges.length ? `${transports} · ${duration(meanMS)} each` : otherwise));
}

/** @param {Summary} summary @param {Rates} rates @param {StageSummary} from @param {StageSummary} to */
function edgeBetween(summary, rates, from, to) {
  const edges = (/** @type {Summary} */ s) =>
    s.edges.filter((e) => e.from_stage === from.stage_id && e.to_stage === to.stage_id && !e.to_layers);
  // An encoder's workers also send vectors, which go to the caller.
  const bytesPerSecond = from.encoder ? rates.of((s) => sum(edges(s).map((e) => e.size_bytes))) : rates.ofFlow(from.stage, "sent_bytes");
  const amount = bytesPerSecond === undefined ? ABSENT : `${size(bytesPerSecond)}/s`;
  return edgeBox(amount, Boolean(bytesPerSecond), edges(summary), from.encoder ? "only for images" : "messages");
}

/**
 * Shows the stages in the order of a job's way, which for an encoder is not that of their numbers.
 * @param {Summary} summary
 * @param {Rates} rates
 */
export function drawPipeline(summary, rates) {
  const needed = summary.stages.filter((s) => !s.unneeded);
  const stages = [...needed.filter((s) => s.encoder), ...needed.filter((s) => !s.encoder)];
  say("window", rates.seconds ? `rates over the last ${Math.round(rates.seconds)} s` : "");
  show(byId("pipeline"), stages.flatMap((stage, i) =>
    [i > 0 && edgeBetween(summary, rates, stages[i - 1], stage), stageBox(summary, rates, stage)]));
}

const PART_TIMES = /** @type {const} */ ([
  ["compute_ms", "computing"], ["expert_wait_ms", "waiting for experts"], ["table_wait_ms", "waiting for the n-gram table"],
  ["queue_wait_ms", "behind other passes"],
]);

/** @param {Part[]} parts */
const workMS = (parts) => sum(parts.map((p) => p.compute_ms + p.expert_wait_ms + (p.table_wait_ms ?? 0)));

/**
 * Shows each range of layers that some worker holds, and the hop from it to the next.
 * @param {Summary} summary
 */
export function drawParts(summary) {
  const ranges = [...new Set(summary.workers.flatMap((w) => w.layers || []))].sort((a, b) => parseInt(a) - parseInt(b));
  const held = (summary.parts ?? []).filter((p) => ranges.includes(p.layers));
  byId("split").hidden = ranges.length === 0;
  show(byId("parts"), ranges.flatMap((layers) => {
    const parts = held.filter((p) => p.layers === layers);
    const share = workMS(held) ? workMS(parts) / workMS(held) : undefined;
    const hops = summary.edges.filter((e) => e.from_layers === layers && ranges.includes(e.to_layers ?? ""));
    const box = element("div", "stage",
      element("h3", "", `layers ${layers}`),
      element("p", "value", share === undefined ? ABSENT : percent(share), element("small", "", " of the work")),
      meter(share ?? 0),
      PART_TIMES.map(([name, what]) => {
        const ms = sum(parts.map((p) => p[name] ?? 0));
        return ms > 0 && note(`${duration(ms)} ${what}`);
      }),
      workerLines(summary.workers.filter((w) => w.layers === layers), () => ""));
    const amount = hops.length ? `${size(sum(hops.map((e) => e.size_bytes)))} to ${hops[0].to_layers}` : ABSENT;
    return [coloured(box, 1), edgeBox(amount, false, hops, "")];
  }));
}
