// Says whether the server is serving, and marks the figures once they are old.

import { byId, say } from "./dom.js";
import { duration, timeOfDay } from "./format.js";

// A server that hangs gives no error for a while, so age alone is enough.
const OLD_MS = 4000;

/** @type {Date | undefined} */
let answered;
let trouble = "";

/** @param {string} text @param {boolean} isServing */
function setStatus(text, isServing) {
  say("status", text);
  byId("status").classList.toggle("serving", isServing);
}

/** @param {import("./types.js").Health} health */
export function markFresh(health) {
  answered = new Date();
  trouble = "";
  const isServing = health.maintenance === "serving";
  const status = health.status === "ok" ? "not serving" : health.status;
  const problem = [status, health.message].filter(Boolean).join(": ");
  setStatus(isServing && health.status === "ok" ? "serving" : problem, isServing);
  drawAge();
}

/** @param {string} reason why there are no new figures */
export function markOld(reason) {
  trouble = reason;
  setStatus(reason, false);
  drawAge();
}

export function drawAge() {
  if (!answered || document.hidden) return; // a hidden page does not poll
  const ageMS = Date.now() - answered.getTime();
  const isOld = trouble !== "" || ageMS > OLD_MS;
  document.body.classList.toggle("old", isOld);
  byId("old").hidden = !isOld;
  if (!isOld) return;
  const reason = trouble || "waiting for the server";
  setStatus(reason, false);
  say("old", `These figures are ${duration(1000 * Math.ceil(ageMS / 1000))} old, from ${timeOfDay(answered)}: ${reason}.`);
}
