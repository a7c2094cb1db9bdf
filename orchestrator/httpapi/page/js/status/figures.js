// The server's totals, refusals and advice.

/** @import { Latency, Summary } from "../types.js" */
/** @import { Rates } from "./rates.js" */
import { adviceItem } from "../advice.js";
import { breakable, byId, element, show } from "../dom.js";
import { dotted, duration, number, percent, size, sum } from "../format.js";

/** @param {string} name @param {string} value @param {string} detail */
const figure = (name, value, detail) =>
  element("div", "", element("dt", "", name), element("dd", "value", value), element("dd", "quiet", detail));

/** @param {string[]} phrases within which no line may break */
const unbroken = (phrases) => dotted(...phrases.map((phrase) => phrase.replaceAll(" ", "\u00a0")));

/** @param {string} name @param {Latency} [times] */
const latency = (name, times) =>
  figure(name, duration(times?.p50_ms), times ? unbroken([`p90 ${duration(times.p90_ms)}`, `p99 ${duration(times.p99_ms)}`]) : "");

/** @param {string} name @param {number} hits @param {number} misses @param {string} detail */
const hitRate = (name, hits, misses, detail) => hits + misses > 0 && figure(name, percent(hits / (hits + misses)), detail);

/** @param {Summary} summary @param {Rates} rates */
export function drawFigures(summary, rates) {
  const { experts, backlog } = summary;
  const gpu = experts?.gpu;
  const failures = Object.entries(summary.failed_admitted).sort(([, a], [, b]) => b - a);
  const refused = sum((summary.refused ?? []).map((refusal) => refusal.count));
  const finishSeconds = backlog?.estimated_finish_s;
  show(byId("figures"), [
    figure("Succeeded", number(summary.e2e_requests), `${number(summary.running)} running · ${number(summary.waiting)} waiting`),
    figure("Failed", number(sum(failures.map(([, n]) => n))), unbroken(failures.map(([code, n]) => `${number(n)} ${code}`))),
    figure("Refused", number(refused), ""),
    figure("Output tokens/s", number(rates.of((s) => s.output_tokens)),
      dotted(rates.seconds && `last ${Math.round(rates.seconds)} s`, `${number(summary.output_tokens)} in all`)),
    latency("Latency, median", summary.latency),
    latency("First token, median", summary.ttft),
    experts && hitRate("Expert hits in decode", experts.hits, experts.misses, `${size(experts.bytes_read)} read in all`),
    gpu && hitRate("Hits in VRAM", gpu.vram_hits, gpu.vram_misses, `${size(gpu.bytes_copied)} copied in ${duration(gpu.copy_ms)}`),
    gpu && gpu.vram_misses > 0 &&
      figure("Misses on the CPU", percent(gpu.misses_on_cpu / gpu.vram_misses), `${number(gpu.misses_copied)} copied to VRAM`),
    summary.vram_bytes > 0 && figure("VRAM", size(summary.vram_bytes), gpu?.backend ?? ""),
    backlog && backlog.pending > 0 &&
      figure("Backlog", number(backlog.pending), finishSeconds ? `done in ${duration(finishSeconds * 1000)}` : ""),
  ]);
}

/** @param {Summary} summary */
export function drawRefusals(summary) {
  const refusals = summary.refused ?? [];
  byId("refused").hidden = refusals.length === 0;
  show(byId("refusals"), refusals.map(({ route, code, status, count }) => element("tr", "",
    element("td", "", breakable(route)), element("td", "", breakable(status ? `${status} ${code}` : code)),
    element("td", "number", number(count)))));
}

/** @param {Summary} summary */
export function drawAdvice({ advice, recent }) {
  const none = recent.length ? "There is nothing to change." : "Advice comes with the next result.";
  show(byId("advice"), advice?.length ? advice.map(adviceItem) : [element("li", "quiet", none)]);
}
