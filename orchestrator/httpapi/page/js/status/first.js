// What a server shows until it has had a job, in this run or an earlier one: its address, and a command to paste.

/** @import { Model, Summary } from "../types.js" */
import { token } from "../api.js";
import { copyable, copyableBlock } from "../copy.js";
import { byId, element, note, show } from "../dom.js";
import { isHistoryEmpty } from "../requests/list.js";
import { endedJobs } from "./rates.js";

const EXAMPLES = [
  {
    ability: "generate", route: "chat/completions",
    body: { messages: [{ role: "user", content: "Why is the sky blue?" }], max_tokens: 64 },
  },
  { ability: "embed", route: "embeddings", body: { input: "Why is the sky blue?" } },
  { ability: "rerank", route: "rerank", body: { query: "Why is the sky blue?", documents: ["Air scatters blue light.", "Cats purr."] } },
];
const FOR_CUSTOM_STAGES = { ability: "", route: "jobs", body: { prompt: "Why is the sky blue?" } };

/** @param {string} text */
const shellQuoted = (text) => `'${text.replaceAll("'", String.raw`'\''`)}'`;

/** @param {string} baseURL @param {Summary} summary @param {Model[]} models */
function firstCommand(baseURL, { workers }, models) {
  const hasNoModel = workers.length > 0 && workers.every((w) => !w.model && !w.state);
  const modelFor = (/** @type {string} */ ability) => models.find((model) => model.abilities?.includes(ability));
  const { ability, route, body } = EXAMPLES.find((example) => modelFor(example.ability)) ??
    (hasNoModel ? FOR_CUSTOM_STAGES : EXAMPLES[0]);
  return [
    `curl ${shellQuoted(`${baseURL}/${route}`)}`,
    ...token() ? ['-H "Authorization: Bearer $SLUICE_TOKEN"'] : [],
    "-H 'Content-Type: application/json'",
    `-d ${shellQuoted(JSON.stringify({ model: modelFor(ability)?.id, ...body }))}`,
  ].join(" \\\n  ");
}

/** @param {Summary} summary @param {Model[]} models */
export function drawFirstRequest(summary, models) {
  byId("start").hidden = endedJobs(summary) > 0 || !isHistoryEmpty;
  const baseURL = new URL("v1", location.href).href;
  show(byId("first"), [
    element("p", "", "Base URL ", copyable(baseURL), " ", element("small", "", "for OpenAI's clients. Anthropic's take it without /v1.")),
    copyableBlock(firstCommand(baseURL, summary, models)),
    token() !== "" && note("Set SLUICE_TOKEN to the server's token first. Clients take it as their API key."),
  ]);
}
