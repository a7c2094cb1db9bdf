// Turns the controls above the list into a query of the history.

import { byteLength } from "../api.js";
import { byId, field } from "../dom.js";

export const MAX_ROWS = 200;

const MAX_SEARCH_BYTES = 256;
const MINUTE_MS = 60e3;

/** @returns {string} recent, slowest or failed */
export const view = () => /** @type {HTMLInputElement} */ (byId("filter").querySelector("[name=view]:checked")).value;

/** @returns {{since?: number, until?: number}} which are NaN for a field that is not filled in */
function timeRange() {
  const range = field("range").value;
  if (range !== "between") return range ? { since: Date.now() - Number(range) * MINUTE_MS } : {};
  const [since, until] = ["since", "until"].map((id) => new Date(field(id).value).getTime());
  return { since, until: until + MINUTE_MS }; // the last minute counts whole
}

/** Says what is wrong with a query that the server would refuse, and count. */
export function objection() {
  if (byteLength(field("search").value.trim()) > MAX_SEARCH_BYTES) return `A search may have ${MAX_SEARCH_BYTES} bytes.`;
  if (field("range").value !== "between") return "";
  const [since, until] = [field("since"), field("until")];
  if ([since, until].some(({ validity }) => validity.rangeUnderflow || validity.rangeOverflow)) return "Give a year from 2000 to 2999.";
  return until.valueAsNumber < since.valueAsNumber ? "To is before From." : "";
}

export function query() {
  const parameters = new URLSearchParams({ order: view() === "slowest" ? "slowest" : "recent", limit: String(MAX_ROWS) });
  if (view() === "failed") parameters.set("failed", "true");
  const search = field("search").value.trim();
  if (search) parameters.set("search", search);
  for (const [name, ms] of Object.entries(timeRange())) {
    if (!Number.isNaN(ms)) parameters.set(name, new Date(ms).toISOString());
  }
  return parameters;
}

export const isNarrowed = () => view() === "failed" || field("range").value !== "" || field("search").value.trim() !== "";

/** @param {() => void} onChange */
export function startFilter(onChange) {
  const TYPING_MS = 200;
  let timer = 0;
  byId("filter").addEventListener("submit", (event) => event.preventDefault());
  byId("filter").addEventListener("input", ({ target }) => {
    byId("between").hidden = field("range").value !== "between";
    clearTimeout(timer);
    timer = window.setTimeout(onChange, target === byId("search") ? TYPING_MS : 0);
  });
}
