// Polls the server, and hands what it says to each part of the page.

/** @import { Model, Summary } from "./types.js" */
import { Refusal, get, getHealth, reasonOf } from "./api.js";
import { offerModels, startChat } from "./chat/chat.js";
import { stageNumber } from "./colours.js";
import { startCopying } from "./copy.js";
import { byId } from "./dom.js";
import { drawAge, markFresh, markOld } from "./freshness.js";
import { askForToken, closeLogin } from "./login.js";
import { refreshRequests, startRequests } from "./requests/list.js";
import { drawExperts, startExperts } from "./status/experts.js";
import { drawAdvice, drawFigures, drawRefusals } from "./status/figures.js";
import { drawFirstRequest } from "./status/first.js";
import { drawModels } from "./status/models.js";
import { drawParts, drawPipeline } from "./status/pipeline.js";
import { Rates } from "./status/rates.js";

const POLL_MS = 1000;

let rates = new Rates();
let catalog = { workers: "", models: /** @type {Model[]} */ ([]) };

/**
 * Asks only when the workers have changed, and never without one: the server would count its 503 as a refusal.
 * @param {Summary} summary
 */
async function listModels(summary) {
  const holders = summary.workers.filter((w) => w.model);
  const workers = JSON.stringify(holders.map((w) => [w.stage, w.replica, w.model, w.state]));
  if (workers !== catalog.workers && holders.some((w) => !w.state)) {
    catalog = await get("v1/models").then(({ data }) => ({ workers, models: data }), () => catalog);
  }
  return catalog.models;
}

async function read() {
  const health = await getHealth();
  const summary = /** @type {Summary} */ (await get("v1/stats"));
  rates.add(performance.now(), summary);
  return { summary, health, models: await listModels(summary) };
}

/** @param {Awaited<ReturnType<read>>} reading */
function draw({ summary, health, models }) {
  closeLogin();
  markFresh(health);
  byId("main").hidden = false;
  for (const { stage } of summary.stages) stageNumber(stage);
  offerModels(models);
  drawModels(summary, models);
  drawFigures(summary, rates);
  drawPipeline(summary, rates);
  for (const drawPart of [drawParts, drawAdvice, drawRefusals, drawExperts]) drawPart(summary);
  refreshRequests(summary).then(() => drawFirstRequest(summary, models));
}

/** @param {unknown} error */
async function recover(error) {
  rates = new Rates(); // the server may be another when it next answers
  catalog.workers = "";
  if (error instanceof Refusal && error.status === 401) {
    markOld("no valid token");
    await askForToken();
    await refresh();
  } else {
    markOld(reasonOf(error));
  }
}

/** @returns {Promise<void>} */
const refresh = () => read().then(draw, recover);

async function poll() {
  if (document.hidden) {
    document.addEventListener("visibilitychange", poll, { once: true });
    return;
  }
  try {
    await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

startCopying();
startRequests();
startExperts();
startChat();
setInterval(drawAge, POLL_MS);
poll();
