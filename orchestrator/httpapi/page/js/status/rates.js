// Live rates, from the counters of successive summaries.

/** @import { Flow, Summary } from "../types.js" */
import { sum } from "../format.js";

const WINDOW_MS = 10400; // ten polls, which are a little over a second apart

/** @param {Summary} summary */
export const endedJobs = (summary) => summary.e2e_requests + sum(Object.values(summary.failed_admitted));

/**
 * The window is the last 10 seconds, less the idle time at its start. So the first request's rate is not thinned out by the time
 * before it. A rate is undefined until there are two readings.
 */
export class Rates {
  /** @type {{atMS: number, summary: Summary}[]} */
  #readings = [];

  /** @param {number} atMS @param {Summary} summary */
  add(atMS, summary) {
    const last = this.#readings.at(-1)?.summary;
    const hasRestarted = last && (summary.output_tokens < last.output_tokens || endedJobs(summary) < endedJobs(last));
    this.#readings = hasRestarted ? [] : this.#readings.filter((reading) => atMS - reading.atMS <= WINDOW_MS);
    this.#readings.push({ atMS, summary });
  }

  #window() {
    const progress = (/** @type {Summary} */ s) =>
      s.output_tokens + endedJobs(s) + sum(s.workers.map(({ flow }) => flow ? flow.tokens_in + flow.tokens_out : 0));
    const firstBusy = this.#readings.findIndex(({ summary }) =>
      summary.running > 0 || progress(summary) !== progress(this.#readings[0].summary));
    return this.#readings.slice(Math.max(0, firstBusy - 1));
  }

  get seconds() {
    const readings = this.#window();
    return readings.length < 2 ? undefined : (readings[readings.length - 1].atMS - readings[0].atMS) / 1000;
  }

  /** @param {(before: Summary, after: Summary) => number} growth */
  #perSecond(growth) {
    const readings = this.#window();
    return this.seconds && sum(readings.slice(1).map(({ summary }, i) => growth(readings[i].summary, summary))) / this.seconds;
  }

  /** @param {(summary: Summary) => number} counter */
  of(counter) {
    return this.#perSecond((before, after) => Math.max(0, counter(after) - counter(before)));
  }

  /**
   * Sums over a stage's workers one by one, because they come and go.
   * @param {string} stage
   * @param {keyof Flow} name
   */
  ofFlow(stage, name) {
    const counters = (/** @type {Summary} */ { workers }) =>
      new Map(workers.filter((w) => w.stage === stage).map((w) => [w.replica, w.flow?.[name] ?? 0]));
    return this.#perSecond((before, after) => {
      const earlier = counters(before);
      return sum([...counters(after)].map(([replica, to]) => {
        const from = earlier.get(replica);
        if (from === undefined) return 0; // its counter may be hours old
        return to < from ? to : to - from; // it fell because the worker started again
      }));
    });
  }
}
