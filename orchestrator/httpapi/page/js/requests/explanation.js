// What an open row shows of a job.

/** @import { Explanation, Row } from "../types.js" */
/** @import { Child } from "../dom.js" */
import { adviceItem } from "../advice.js";
import { copyable } from "../copy.js";
import { breakable, element } from "../dom.js";
import { dotted, duration, number, percent, size, timeOfDay } from "../format.js";
import { ledgerTable } from "./ledger.js";
import { linkTo } from "./link.js";
import { timeline, timelineNote } from "./timeline.js";

/** @param {Explanation} job @returns {Row} */
export function rowOf(job) {
  const { e2e, ledger_ms, bottleneck } = job.stats;
  return { ...job, ...job.source, ...e2e, ledger_ms, bottleneck };
}

/**
 * The tokens per second after the first.
 * @param {Row} row
 */
export function speedOf({ completion_tokens: tokens, e2e_total_ms: totalMS, ttft_ms: ttftMS }) {
  return tokens > 1 && ttftMS && totalMS > ttftMS ? `${number(1000 * (tokens - 1) / (totalMS - ttftMS))} tokens/s` : undefined;
}

/** @param {Explanation} job */
function facts(job) {
  const { e2e, experts } = job.stats;
  const lookUps = experts ? experts.hits + experts.misses : 0;
  const requestID = job.source?.request_id;
  /** @type {[string, Child][]} */
  const all = [
    ["Queued", e2e.backlog_ms ? timeOfDay(new Date(Date.parse(job.admitted) - e2e.backlog_ms)) : undefined],
    ["Wait in the durable queue", e2e.backlog_ms ? duration(e2e.backlog_ms) : undefined],
    ["Began", timeOfDay(new Date(job.admitted))],
    ["Outcome", job.error ?? job.finish_reason],
    ["Model", job.model && element("span", "", breakable(job.model))],
    ["Route", job.source?.route],
    ["Speed", speedOf(rowOf(job))],
    ["From the prefix cache", e2e.cached_tokens ? `${number(e2e.cached_tokens)} of ${number(job.prompt_tokens)} tokens` : undefined],
    ["Experts", experts &&
      dotted(lookUps > 0 && `${percent(experts.hits / lookUps)} hits in decode`, `${size(experts.bytes_read)} read in all`)],
    ["Batch", job.batch && copyable(job.batch)],
    ["Id", copyable(job.given_id ?? job.id)],
    ["X-Request-Id", requestID && copyable(requestID)],
    ["Trace", job.trace_id && copyable(job.trace_id)],
    ["Link", Object.assign(element("a", "", "to this request"), { href: linkTo(job.id) })],
  ];
  return element("dl", "facts", all.map(([name, value]) => value && element("div", "", element("dt", "", name), element("dd", "", value))));
}

/** @param {string} title @param {...Node} content */
const section = (title, ...content) => element("section", "", element("h3", "", title), content);

/** @param {Explanation} job */
export function explanation(job) {
  const advice = job.advice?.map(adviceItem) ?? element("li", "quiet", "There is no advice for this request.");
  return element("article", "explanation",
    facts(job),
    section("Timeline", timeline(job), timelineNote(job)),
    section("Ledger", ledgerTable(job.stats.ledger_ms ?? {})),
    section("Advice", element("ul", "advice", advice)));
}
