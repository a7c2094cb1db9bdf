// One answer in the conversation: its reasoning, its text, and how it ended.

/** @import { Row } from "../types.js" */
/** @import { Chunk } from "./stream.js" */
import { get } from "../api.js";
import { byId, element, note, show } from "../dom.js";
import { count, dotted, duration } from "../format.js";
import { render } from "../markdown/render.js";
import { speedOf } from "../requests/explanation.js";
import { linkToLedger } from "../requests/link.js";

// A job that was stopped reaches the history a moment after its connection has closed.
const LOOK_UP_PAUSES_MS = [0, 250, 750, 2000];
const NEAR_THE_END_PX = 40;

/**
 * Keeps the end of the conversation in view, unless its reader has scrolled back.
 * @param {() => void} change
 */
function following(change) {
  const turns = byId("turns");
  const isAtEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < NEAR_THE_END_PX;
  change();
  if (isAtEnd) turns.scrollTop = turns.scrollHeight;
}

/** @param {string} requestID @returns {Promise<Row | undefined>} nothing for a request that was refused */
async function lookUp(requestID) {
  for (const ms of LOOK_UP_PAUSES_MS) {
    await new Promise((resolve) => setTimeout(resolve, ms));
    const found = await get(`v1/requests?limit=1&search=${requestID}`).catch(() => undefined);
    if (found?.requests?.length) return found.requests[0];
  }
  return undefined;
}

export class Answer {
  text = "";
  reasoning = "";
  // The page names the request itself, to find it even if no byte of the answer came.
  requestID = `page-${Array.from(crypto.getRandomValues(new Uint8Array(8)), (byte) => byte.toString(16).padStart(2, "0")).join("")}`;

  #id = "";
  #model = "";
  /** @type {string[]} */
  #warnings = [];
  #frame = 0;
  /** @type {Map<HTMLElement, string>} the Markdown that each part shows */
  #drawn = new Map();

  #thoughts = element("div", "markdown");
  #folded = element("details", "reasoning", element("summary", "", "Reasoning"), this.#thoughts);
  #body = element("div", "markdown text");
  #ending = element("p", "quiet outcome");
  node = element("div", "turn answer", this.#folded, this.#body);

  constructor() {
    this.node.ariaBusy = "true";
    this.#folded.hidden = true;
  }

  /** @param {Chunk} chunk */
  add({ id, model, choices: [choice], warnings = [] }) {
    this.#id = id;
    this.#model = model || this.#model;
    this.text += choice?.delta.content ?? "";
    this.reasoning += choice?.delta.reasoning_content ?? "";
    this.#warnings.push(...warnings);
    if (choice?.finish_reason === "length") this.#warnings.push("The answer was cut off at the limit of its tokens.");
    this.#frame ||= requestAnimationFrame(() => following(() => this.#draw()));
  }

  #draw() {
    cancelAnimationFrame(this.#frame);
    this.#frame = 0;
    this.#folded.hidden = this.reasoning.trim() === "";
    this.#drawPart(this.#thoughts, this.reasoning);
    this.#drawPart(this.#body, this.text);
  }

  /** @param {HTMLElement} part @param {string} markdown */
  #drawPart(part, markdown) {
    if (this.#drawn.get(part) === markdown) return; // parsing a long text takes more than a frame
    this.#drawn.set(part, markdown);
    show(part, render(markdown));
  }

  /** @param {{error?: string, isStopped?: boolean}} ending */
  async finish({ error, isStopped }) {
    const drawEnding = (/** @type {Row | undefined} */ row) => {
      const id = row?.id ?? this.#id;
      const figures = row && dotted(count(row.completion_tokens, "token"), duration(row.e2e_total_ms), speedOf(row),
        row.bottleneck && `mostly ${row.bottleneck}`);
      const link = id && Object.assign(element("a", "", "Ledger"), { href: linkToLedger(id) });
      show(this.#ending, [dotted(isStopped && "Stopped", this.#model, figures), " ", link]);
    };
    following(() => {
      this.#draw();
      drawEnding(undefined);
      this.node.ariaBusy = null;
      this.node.append(...this.#warnings.map((text) => element("p", "warning", text)), ...error ? [note(error, true)] : [], this.#ending);
    });
    const row = await lookUp(this.requestID);
    following(() => drawEnding(row));
  }
}
