// A ledger as one bar, as a table, and the legend of its colours.

/** @import { Ledger } from "../types.js" */
import { coloured, inLedgerOrder } from "../colours.js";
import { element, meter, styled } from "../dom.js";
import { duration, percent, sum } from "../format.js";

// A smaller share of a bar is less than a pixel.
const VISIBLE_SHARE = 0.005;

/** @param {Ledger} ledger */
function entriesOf(ledger) {
  const totalMS = sum(Object.values(ledger));
  return inLedgerOrder(Object.keys(ledger)).filter((name) => ledger[name] > 0)
    .map((name) => ({ name, ms: ledger[name], share: ledger[name] / totalMS }));
}

/** @param {Ledger} ledger */
export function ledgerBar(ledger) {
  const entries = entriesOf(ledger).filter(({ share }) => share >= VISIBLE_SHARE);
  const bar = element("div", "bar", entries.map(({ name, ms, share }) =>
    Object.assign(styled(coloured(element("div", ""), name), { width: `${100 * share}%` }), { title: `${name}: ${duration(ms)}` })));
  return Object.assign(bar, { role: "img", ariaLabel: entries.map(({ name, share }) => `${name} ${percent(share)}`).join(", ") });
}

/** @param {Ledger} ledger */
export const ledgerTable = (ledger) => element("div", "entries", entriesOf(ledger).sort((a, b) => b.ms - a.ms).map(({ name, ms, share }) =>
  coloured(element("div", "entry",
    element("span", "key", name), meter(share), element("span", "number", duration(ms)), element("span", "number quiet", percent(share)),
  ), name)));

/** @param {Ledger[]} ledgers */
export function legend(ledgers) {
  const names = ledgers.flatMap(entriesOf).filter(({ share }) => share >= VISIBLE_SHARE).map(({ name }) => name);
  return inLedgerOrder(names).map((name) => coloured(element("span", "key", name), name));
}
