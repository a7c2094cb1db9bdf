// One job's waits, attempts, stages and edges, on one axis of time. All that a bar means is also written beside it.

/** @import { Explanation, Interval } from "../types.js" */
import { coloured } from "../colours.js";
import { element, note, styled } from "../dom.js";
import { dotted, duration, edgeMS, number, processOf, size } from "../format.js";

// The ledger's entries that pass within a stage's bar.
const WAITS = ["expert_wait", "expert_copy", "table_wait", "model_wait", "batch_wait"];
const NOTABLE_SHARE = 0.01;

/** @param {Interval} interval @param {string} [model] */
function describe({ stage, edge, retry_reason: reason }, model) {
  if (edge) {
    const { transport, size_bytes: bytes, transfers = 1 } = edge;
    return dotted(transport, size(bytes), transfers > 1 && `${number(transfers)} transfers, ${duration(edgeMS(edge))} in all`);
  }
  if (!stage) return reason ? `given up: ${reason}` : "";
  const { replica, num_tokens_in: tokensIn, num_tokens_out: tokensOut } = stage;
  return dotted(processOf(replica, model), tokensIn + tokensOut > 0 && `${number(tokensIn)} in, ${number(tokensOut)} out`);
}

/** @param {Interval} interval @param {Explanation} job */
function intervalRow(interval, job) {
  const totalMS = job.stats.e2e.e2e_total_ms;
  const { kind, name, attempt, start_ms: startMS, end_ms: endMS, retry_reason: reason } = interval;
  const entry = { wait: "queue", attempt: reason ? "retry" : "other", stage: name, edge: "transfer" }[kind];
  const idleMS = Math.min(interval.stage?.input_wait_ms ?? 0, endMS - startMS);
  const idle = idleMS > 0 && styled(element("span", "idle"), { width: `${100 * idleMS / (endMS - startMS)}%` });
  const span = styled(element("div", "", idle),
    { "--start": `${100 * startMS / totalMS}%`, width: `${100 * (endMS - startMS) / totalMS}%` });
  const track = Object.assign(element("div", "track", span), { role: "img", ariaLabel: `from ${duration(startMS)} to ${duration(endMS)}` });
  const title = kind === "attempt" ? `attempt ${attempt}` : name;
  return coloured(element("li", `interval is-${kind}`,
    element("span", "name", title, " ", element("small", reason ? "bad" : "", describe(interval, job.model),
      idleMS >= 1 && [" ", element("span", "key idle-key", `${duration(idleMS)} waiting for input`)])),
    track,
    element("span", "number", duration(endMS - startMS))), entry);
}

/** @param {Explanation} job */
export function timeline(job) {
  const { e2e_total_ms: totalMS, ttft_ms: ttftMS } = job.stats.e2e;
  const axis = element("li", "interval axis",
    element("span", "name quiet", ttftMS ? element("span", "first-token", `first token at ${duration(ttftMS)}`) : ""),
    element("div", "ticks quiet", ["0", duration(totalMS / 2), duration(totalMS)].map((text) => element("span", "", text))));
  const list = element("ol", "timeline", axis, (job.timeline ?? []).map((interval) => intervalRow(interval, job)));
  return ttftMS ? styled(list, { "--first-token": `${100 * ttftMS / totalMS}%` }) : list;
}

/**
 * Says why a stage's bar is longer than its entry in the ledger.
 * @param {Explanation} job
 */
export function timelineNote({ stats: { e2e, ledger_ms: ledger = {} } }) {
  const waits = WAITS.filter((name) => ledger[name] > NOTABLE_SHARE * e2e.e2e_total_ms)
    .map((name) => `${duration(ledger[name])} of ${name}`);
  const here = waits.length ? `: here ${new Intl.ListFormat("en").format(waits)}` : "";
  return note(`Stages overlap, and their bars include waits${here}. The ledger counts each moment once.`);
}
