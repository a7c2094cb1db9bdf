// The models' names, and each one's jobs and memory if there are several.

/** @import { Model, Summary } from "../types.js" */
import { coloured } from "../colours.js";
import { breakable, byId, element, note, say, show } from "../dom.js";
import { dotted, duration, number, size } from "../format.js";

/** @param {Summary} summary @param {string} name */
function modelBox(summary, name) {
  const sums = summary.models?.find((m) => m.model === name) ?? { requests: 0, failed: 0, completion_tokens: 0, e2e_total_ms: 0 };
  const shares = summary.workers.flatMap((w) => w.model === name && w.engine?.share || []);
  return element("div", "stage",
    element("h3", "", breakable(name)),
    element("p", "value", number(sums.requests), element("small", "", " succeeded")),
    note(`${number(sums.failed)} failed · ${number(sums.completion_tokens)} tokens out`),
    sums.requests > 0 && note(`${duration(sums.e2e_total_ms / sums.requests)} each`),
    shares.map((share) => note(share.loaded ? `loaded, in ${size(share.bytes)}` : "not loaded")));
}

/** @param {Summary} summary @param {Model[]} listed whose order comes first */
export function drawModels(summary, listed) {
  const held = summary.workers.flatMap((w) => w.model || []);
  const names = [...new Set([...listed.map((model) => model.id).filter((name) => held.includes(name)), ...held])];
  say("model", dotted(...names));
  byId("several").hidden = names.length < 2;
  show(byId("models"), names.map((name, i) => coloured(modelBox(summary, name), i)));
}
