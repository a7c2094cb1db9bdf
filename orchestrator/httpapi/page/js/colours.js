// The colours of stages and of the ledger's other entries.

import { styled } from "./dom.js";

const STAGE_COLOURS = ["#4f7fe0", "#23a68a", "#9a6fd8", "#d667a8", "#7fa83a", "#3aa5c9"];

// In the order of a job's way. The stages come after the first four.
const ENTRY_COLOURS = new Map([
  ["queue", "#8a97a8"], ["model_wait", "#5f6f86"], ["retry", "#dd4b57"], ["preprocess", "#8fc1ee"],
  ["transfer", "#b5835a"], ["expert_wait", "#f08c3a"], ["expert_copy", "#c9622b"], ["table_wait", "#8f4a2a"],
  ["batch_wait", "#e5c64b"], ["other", "#c3cad4"],
]);
const ENTRIES_BEFORE_STAGES = 4;

/** @type {string[]} The pipeline's stages, and then those that only the history knows. */
const stages = [];

/** @param {string} stage */
export function stageNumber(stage) {
  if (!stages.includes(stage)) stages.push(stage);
  return stages.indexOf(stage);
}

/**
 * Sets the property --colour.
 * @template {HTMLElement} T
 * @param {T} node
 * @param {string | number} entry a name in a ledger, or any number
 */
export function coloured(node, entry) {
  const nth = (/** @type {number} */ n) => STAGE_COLOURS[n % STAGE_COLOURS.length];
  return styled(node, { "--colour": typeof entry === "number" ? nth(entry) : ENTRY_COLOURS.get(entry) ?? nth(stageNumber(entry)) });
}

/** @param {string[]} entries */
export function inLedgerOrder(entries) {
  const fixed = [...ENTRY_COLOURS.keys()];
  entries.filter((entry) => !ENTRY_COLOURS.has(entry)).forEach(stageNumber);
  return fixed.toSpliced(ENTRIES_BEFORE_STAGES, 0, ...stages).filter((entry) => entries.includes(entry));
}
