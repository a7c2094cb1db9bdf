// The table of requests. A row's nodes last as long as it is shown, so it keeps its focus and what it has open.

/** @import { Explanation, Row } from "../types.js" */
/** @import { Order } from "./columns.js" */
import { get, reasonOf } from "../api.js";
import { byId, element, holdsSelection, note, show, styled } from "../dom.js";
import { ABSENT, count } from "../format.js";
import { COLUMNS } from "./columns.js";
import { explanation } from "./explanation.js";
import { legend } from "./ledger.js";
import { setLinkedID } from "./link.js";

/** @type {Map<string, HTMLElement>} */
let bodies = new Map();

/** @type {Row | undefined} */
export let openRow;

/**
 * Callers choose their ids, and may use one again.
 * @param {Row} row
 */
export const keyOf = (row) => `${row.ended} ${row.id}`;

/** @typedef {{jobs: Explanation[], warnings?: string[]}} Explanations */

/** @param {string} id @returns {Promise<Explanations>} */
export const explain = (id) => get(`v1/requests/${encodeURIComponent(id)}`);

/** @param {string} id @param {unknown} error of explain */
export const whyUnexplained = (id, error) => `Cannot show the request ${id}: ${reasonOf(error)}.`;

/** @param {Row} row */
const opener = (row) => /** @type {HTMLElement | null | undefined} */ (bodies.get(keyOf(row))?.querySelector(".opener"));

export function close() {
  if (!openRow) return;
  opener(openRow)?.setAttribute("aria-expanded", "false");
  byId("requests").querySelector(".detail")?.remove();
  openRow = undefined;
}

/**
 * @param {Row} row which is in the table
 * @param {Explanations} [known] what a link led to, all of which is shown
 */
export async function open(row, known) {
  close();
  openRow = row;
  const cell = Object.assign(element("td", "", note("Loading…")), { colSpan: COLUMNS.length });
  bodies.get(keyOf(row))?.append(element("tr", "detail", cell));
  opener(row)?.setAttribute("aria-expanded", "true");
  const draw = (/** @type {Explanations} */ { jobs, warnings = [] }) => {
    const own = jobs.filter((job) => job.ended === row.ended);
    const shown = known || own.length === 0 ? jobs : own;
    const notes = shown.length > 1 ? [`${count(shown.length, "job")} have this id.`, ...warnings] : warnings;
    show(cell, [...notes.map((text) => note(text)), ...shown.map(explanation)]);
  };
  await Promise.resolve(known ?? explain(row.id)).then(draw, (error) => show(cell, [note(whyUnexplained(row.id, error), true)]));
}

/** @param {Row} row */
export function reveal(row) {
  opener(row)?.focus({ preventScroll: true });
  bodies.get(keyOf(row))?.scrollIntoView({ block: "start" });
}

/** @param {Row} row */
function newBody(row) {
  const line = element("tr", "request", COLUMNS.map(({ name, cell }) => element("td", name, cell(row))));
  const body = element("tbody", "", line);
  for (const cell of line.cells) cell.classList.toggle("absent", cell.textContent === ABSENT);
  line.querySelector(".opener")?.setAttribute("aria-expanded", "false");
  line.addEventListener("click", ({ detail: clicks }) => {
    if (clicks > 0 && holdsSelection(line)) return; // the end of a drag over its text
    if (body.querySelector(".detail")) close();
    else open(row);
    setLinkedID(openRow?.id);
  });
  body.addEventListener("keydown", ({ key }) => {
    if (key !== "Escape" || !body.querySelector(".detail")) return;
    close();
    setLinkedID();
    opener(row)?.focus();
  });
  return body;
}

/** @param {Row[]} rows */
export function drawRows(rows) {
  const table = byId("requests");
  const old = bodies;
  bodies = new Map(rows.map((row) => [keyOf(row), old.get(keyOf(row)) ?? newBody(row)]));
  if (openRow && !bodies.has(keyOf(openRow))) {
    close();
    setLinkedID();
  }
  for (const [key, body] of old) {
    if (!bodies.has(key)) body.remove();
  }
  /** @type {Element} */
  let last = byId("columns");
  for (const body of bodies.values()) {
    if (last.nextElementSibling !== body) last.after(body);
    last = body;
  }
  table.hidden = rows.length === 0;
  table.classList.toggle("one-model", new Set(rows.flatMap((row) => row.model || [])).size < 2);
  styled(table, { "--longest": String(Math.max(...rows.map((row) => row.e2e_total_ms))) });
  show(byId("legend"), legend(rows.map((row) => row.ledger_ms ?? {})));
}

/** Reports whether new rows would move what someone is reading. */
export function isInUse() {
  return openRow !== undefined || byId("requests").querySelector("tbody :focus-visible") !== null || holdsSelection(byId("requests"));
}

/** @param {Order} order */
export function markOrder({ name, isRising }) {
  for (const heading of byId("columns").querySelectorAll("th")) {
    heading.ariaSort = heading.className !== name ? null : isRising ? "ascending" : "descending";
  }
}

/** @param {(order: Order) => void} onSort */
export function startTable(onSort) {
  byId("columns").append(element("tr", "", COLUMNS.map(({ name, title, isText = false }) => {
    const heading = element("th", name, element("button", "", title));
    heading.addEventListener("click", () => onSort({ name, isRising: heading.ariaSort ? heading.ariaSort === "descending" : isText }));
    return heading;
  })));
}
