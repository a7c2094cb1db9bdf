// Writes figures for people. One that was not measured is undefined, and shows as a dash.

export const ABSENT = "–";

const [WHOLE, TENTHS] = [0, 1].map((digits) => new Intl.NumberFormat("en", { maximumFractionDigits: digits }));
const TIME = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DAY = new Intl.DateTimeFormat("en", { month: "short", day: "numeric" });

/** @param {number | undefined} n */
export const number = (n) => n === undefined ? ABSENT : (n < 100 ? TENTHS : WHOLE).format(n);

/** @param {number} n @param {string} noun */
export const count = (n, noun) => `${number(n)} ${noun}${n === 1 ? "" : "s"}`;

/**
 * Only nothing is 0%, and only everything is 100%.
 * @param {number} share
 */
export function percent(share) {
  if (share > 0 && share < 0.005) return "<1%";
  return share >= 0.995 && share < 1 ? ">99%" : `${Math.round(100 * share)}%`;
}

/** @param {number | undefined} ms */
export function duration(ms) {
  if (ms === undefined) return ABSENT;
  if (ms < 0.9995) return `${Math.round(ms * 1000)} µs`;
  if (ms < 999.5) return `${number(ms)} ms`;
  if (ms < 120e3) return `${number(ms / 1000)} s`;
  return ms < 7200e3 ? `${number(ms / 60e3)} min` : `${number(ms / 3600e3)} h`;
}

/** @param {number} bytes */
export function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** step)} ${units[step]}`;
}

/**
 * The local time of day, after the date if that is not today's.
 * @param {Date} date
 */
export function timeOfDay(date) {
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? TIME.format(date) : `${DAY.format(date)} ${TIME.format(date)}`;
}

/** @param {...(string | false | undefined | 0)} parts of which those that are not text are left out */
export const dotted = (...parts) => parts.filter(Boolean).join(" · ");

/**
 * A process with several models names each replica PROCESS/MODEL.
 * @param {string} replica
 * @param {string} [model]
 */
export const processOf = (replica, model) => model && replica.endsWith(`/${model}`) ? replica.slice(0, -model.length - 1) : replica;

/** @param {import("./types.js").Edge} edge */
export const edgeMS = (edge) => edge.tx_time_ms + edge.in_flight_time_ms + edge.rx_decode_time_ms;

/** @param {number[]} numbers */
export const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
