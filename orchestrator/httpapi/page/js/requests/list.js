// Keeps the list of requests in step with the history, the filter and the page's address.

/** @import { Row, Summary } from "../types.js" */
import { get, reasonOf } from "../api.js";
import { byId, say } from "../dom.js";
import { number } from "../format.js";
import { sorted } from "./columns.js";
import { rowOf } from "./explanation.js";
import { MAX_ROWS, isNarrowed, objection, query, startFilter, view } from "./filter.js";
import { isLinkable, leadsToLedger, linkedID } from "./link.js";
import * as table from "./table.js";

const FIRST_ROWS = 10;
const MORE_ROWS = 30;
// How long the list is trusted while no job ends. A time range moves on, and the history may lag behind the summary.
const QUIET_MS = 3000;

/** @type {Row[]} */
let rows = [];
/** @type {Row[]} */
let drawn = [];
let wanted = FIRST_ROWS;
let order = { name: "ended", isRising: false };
let lastLoad = { atMS: -Infinity, mayRepeat: true, newest: "" };
let hasFollowedLink = false;

// It is false until the whole history has been read.
export let isHistoryEmpty = false;

const firstRows = () => sorted(rows, order).slice(0, wanted);

/** @param {Row} [linked] a row to show even if the list lacks it */
function draw(linked) {
  drawn = firstRows();
  const isExtra = linked && !drawn.some((row) => table.keyOf(row) === table.keyOf(linked));
  table.drawRows(isExtra ? [linked, ...drawn] : drawn);
  table.markOrder(order);
  const all = rows.length < MAX_ROWS ? number(rows.length) : `the ${MAX_ROWS} ${view() === "slowest" ? "slowest" : "newest"}`;
  const none = isNarrowed() ? "No request matches. One that was refused, or is still running, has no row." : "No request has ended yet.";
  say("count", rows.length ? `${drawn.length} of ${all}` : none);
  byId("more").hidden = drawn.length === rows.length;
  byId("newer").hidden = true;
}

function drawUnlessInUse() {
  if (table.isInUse()) byId("newer").hidden = firstRows().map(table.keyOf).join() === drawn.map(table.keyOf).join();
  else draw();
}

/** @param {NonNullable<Summary["refused"]>} refusals */
function refusalNote(refusals) {
  /** @type {Map<string, number>} */
  const byCode = new Map();
  for (const { code, count } of refusals) byCode.set(code, (byCode.get(code) ?? 0) + count);
  const counts = [...byCode].map(([code, count]) => `${number(count)} ${code}`).join(", ");
  return counts && `Refused requests are in no list. The server has counted ${counts}, at any time since it started. Its log says when.`;
}

/** @param {() => void} then called unless a later load has begun */
async function load(then) {
  const own = { ...lastLoad, atMS: performance.now(), mayRepeat: false };
  lastLoad = own;
  const { requests, warnings = [], refused = [], error } = objection() ?
    { requests: [], warnings: [objection()], refused: [], error: undefined } :
    await get(`v1/requests?${query()}`).catch((thrown) => ({ error: thrown }));
  if (own !== lastLoad) return;
  own.mayRepeat = true;
  say("history-error", error ? `Cannot read the history: ${reasonOf(error)}.` : warnings.join(" "));
  if (error) return;
  rows = requests ?? [];
  say("history-refused", view() === "failed" ? refusalNote(refused) : "");
  if (rows.length > 0 || !isNarrowed()) isHistoryEmpty = rows.length === 0;
  then();
}

async function followLink() {
  const id = linkedID();
  say("link-error", "");
  if (!id) {
    table.close();
    return;
  }
  const complain = (/** @type {string} */ text) => {
    say("link-error", text);
    byId("history").scrollIntoView();
  };
  const found = isLinkable(id) ? await table.explain(id).catch((error) => complain(table.whyUnexplained(id, error))) :
    complain(`Cannot show the request ${id}: a link cannot have this id.`);
  if (!found || id !== linkedID()) return;
  const row = rowOf(found.jobs[0]);
  table.close();
  draw(row);
  await table.open(row, found);
  table.reveal(row);
  if (leadsToLedger()) byId("requests").querySelector(".entries")?.scrollIntoView({ block: "nearest" });
}

/** @param {Summary} summary */
export async function refreshRequests(summary) {
  const newest = summary.recent[0]?.ended ?? "";
  if (!lastLoad.mayRepeat || newest === lastLoad.newest && performance.now() - lastLoad.atMS < QUIET_MS) return;
  lastLoad.newest = newest;
  await load(drawUnlessInUse);
  if (hasFollowedLink) return;
  hasFollowedLink = true;
  await followLink();
}

export function startRequests() {
  let lastView = view();
  startFilter(() => {
    if (view() !== lastView) order = { name: view() === "slowest" ? "total" : "ended", isRising: false };
    lastView = view();
    wanted = FIRST_ROWS;
    say("link-error", "");
    load(draw);
  });
  table.startTable((chosen) => {
    order = chosen;
    draw(table.openRow);
  });
  byId("more").addEventListener("click", () => {
    wanted += MORE_ROWS;
    draw(table.openRow);
  });
  byId("newer").addEventListener("click", () => draw(table.openRow));
  addEventListener("hashchange", followLink);
  // A link to the request that is already in the address fires no hashchange.
  document.addEventListener("click", ({ target }) => {
    if (target instanceof HTMLAnchorElement && target.href === location.href) followLink();
  });
}
