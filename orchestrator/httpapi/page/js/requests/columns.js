// The columns of the list of requests: what each shows, and how it sorts.

/** @import { Row } from "../types.js" */
/** @import { Child } from "../dom.js" */
import { breakable, element, note, styled } from "../dom.js";
import { duration, number, timeOfDay } from "../format.js";
import { ledgerBar } from "./ledger.js";

/**
 * @typedef {object} Column
 * @property {string} name also its cells' class
 * @property {string} title
 * @property {(row: Row) => number | string | undefined} key
 * @property {(row: Row) => Child[]} cell
 * @property {boolean} [isText] so that it first sorts upwards
 */
/** @typedef {{name: string, isRising: boolean}} Order */

// A job that ended before its prompt was read has no count of tokens.
const tokens = (/** @type {Row} */ row) => row.prompt_tokens + row.completion_tokens > 0 ? row : undefined;

/** @type {Column[]} */
export const COLUMNS = [
  { name: "ended", title: "Ended", key: (row) => Date.parse(row.ended), cell: (row) => [timeOfDay(new Date(row.ended))] },
  {
    name: "id", title: "Request", isText: true, key: (row) => row.given_id ?? row.id,
    cell: (row) => [
      element("button", "opener", row.given_id ?? row.id),
      row.batch && note(`in batch ${row.batch}`),
      row.request_id_generated ? undefined : row.request_id && note(`X-Request-Id ${row.request_id}`),
      row.error && note([row.error, row.error_message].filter(Boolean).join(": "), true),
    ],
  },
  { name: "model", title: "Model", isText: true, key: (row) => row.model, cell: (row) => [element("div", "", breakable(row.model))] },
  { name: "in", title: "In", key: (row) => tokens(row)?.prompt_tokens, cell: (row) => [number(tokens(row)?.prompt_tokens)] },
  { name: "out", title: "Out", key: (row) => tokens(row)?.completion_tokens, cell: (row) => [number(tokens(row)?.completion_tokens)] },
  { name: "ttft", title: "First token", key: (row) => row.ttft_ms || undefined, cell: (row) => [duration(row.ttft_ms || undefined)] },
  {
    name: "total", title: "Total", key: (row) => row.e2e_total_ms,
    cell: (row) => [duration(row.e2e_total_ms), styled(element("div", "length"), { "--ms": String(row.e2e_total_ms) })],
  },
  {
    name: "ledger", title: "Bottleneck", isText: true, key: (row) => row.bottleneck,
    cell: (row) => [element("div", "", element("span", "quiet", row.bottleneck), ledgerBar(row.ledger_ms ?? {}))],
  },
];

/**
 * Rows that lack the figure come last, either way.
 * @param {Row[]} rows
 * @param {Order} order
 */
export function sorted(rows, { name, isRising }) {
  const { key } = /** @type {Column} */ (COLUMNS.find((column) => column.name === name));
  return rows.toSorted((first, second) => {
    const [a, b] = [key(first), key(second)];
    if (a === undefined || b === undefined) return Number(a === undefined) - Number(b === undefined);
    const rise = typeof a === "string" ? a.localeCompare(String(b), "en", { numeric: true }) : a - Number(b);
    return isRising ? rise : -rise;
  });
}
