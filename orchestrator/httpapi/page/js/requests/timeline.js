// One job's waits, attempts, stages and edges, on one axis of time. All that a bar means is also written beside it.

/** @import { Explanation, Interval } from "../types.js" */
import { coloured } from "../colours.js";
import { element, styled } from "../dom.js";
import { dotted, duration, edgeMS, number, processOf, size } from "../format.js";

/** @param {Interval} interval @param {string} [model] */
function describe({ stage, edge, retry_reason: reason }, model) {
  if (edge) {
    const { transport, size_bytes: bytes, transfers = 1 } = edge;
    return dotted(transport, size(bytes), transfers > 1 && `${number(transfers)} transfers, ${duration(edgeMS(edge))} in all`);
  }
  if (!stage) return reason ? `given up: ${reason}` : "";
  const { replica, num_tokens_in: tokensIn, num_tokens_out: tokensOut, input_wait_ms: waitMS = 0 } = stage;
  return dotted(processOf(replica, model), tokensIn + tokensOut > 0 && `${number(tokensIn)} in, ${number(tokensOut)} out`,
    waitMS >= 1 && `${duration(waitMS)} without input`);
}

/** @param {Interval} interval @param {Explanation} job */
function intervalRow(interval, job) {
  const totalMS = job.stats.e2e.e2e_total_ms;
  const { kind, name, attempt, start_ms: startMS, end_ms: endMS, retry_reason: reason } = interval;
  const entry = { wait: "queue", attempt: reason ? "retry" : "other", stage: name, edge: "transfer" }[kind];
  const span = styled(element("div", ""), { "--start": `${100 * startMS / totalMS}%`, width: `${100 * (endMS - startMS) / totalMS}%` });
  const track = Object.assign(element("div", "track", span), { role: "img", ariaLabel: `from ${duration(startMS)} to ${duration(endMS)}` });
  const title = kind === "attempt" ? `attempt ${attempt}` : name;
  return coloured(element("li", `interval is-${kind}`,
    element("span", "name", title, " ", element("small", reason ? "bad" : "", describe(interval, job.model))),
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
