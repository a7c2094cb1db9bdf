// The conversation, and the controls around it. It lives in this tab alone, until a reload.

/** @import { Model } from "../types.js" */
/** @import { Picture } from "./pictures.js" */
/** @import { Message } from "./stream.js" */
import { Refusal } from "../api.js";
import { breakable, byId, element, field, say } from "../dom.js";
import { count, sum } from "../format.js";
import { Answer } from "./answer.js";
import { dropPictures, hasPictures, pictures, startPictures, thumbnail } from "./pictures.js";
import { complete } from "./stream.js";

/** @type {Model[]} */
let models = [];
/** @type {Message[]} */
let messages = [];
/** @type {AbortController | undefined} */
let running;

const canSee = () => models.find((model) => model.id === field("chosen").value)?.abilities?.includes("see") ?? false;

function drawAttach() {
  byId("attach").hidden = !canSee();
}

/** @param {Model[]} listed */
export function offerModels(listed) {
  const able = listed.filter((model) => model.abilities?.includes("generate"));
  // While the workers are away, the conversation and the choice stay.
  if (able.length === 0 || JSON.stringify(able) === JSON.stringify(models)) return;
  models = able;
  const chosen = field("chosen").value;
  byId("chosen").replaceChildren(...models.map(({ id }) => new Option(id, id, false, id === chosen)));
  for (const id of ["chat", "to-chat"]) byId(id).hidden = false;
  drawAttach();
}

/** @param {string} text @param {Picture[]} attached @returns {Message} */
function userMessage(text, attached) {
  const parts = [...attached.map(({ url }) => ({ type: "image_url", image_url: { url } })), ...text ? [{ type: "text", text }] : []];
  return { role: "user", content: attached.length ? parts : text };
}

/** @param {Message} message */
const pictureCount = ({ content }) => typeof content === "string" ? 0 : content.filter((part) => part.image_url).length;

/** @param {Message} message @returns {Message} */
function withoutPictures(message) {
  const { content } = message;
  return typeof content === "string" ? message : { ...message, content: content.find((part) => part.text)?.text ?? "(a picture)" };
}

/** @param {string} text @param {AbortSignal} signal */
async function ask(text, signal) {
  const attached = await pictures();
  dropPictures();
  const [conversation, question, answer] = [messages, userMessage(text, attached), new Answer()];
  const model = field("chosen").value;
  const unseen = canSee() ? 0 : sum(conversation.map(pictureCount));
  if (unseen > 0) {
    const warning = `${model} does not take pictures, so ${count(unseen, "earlier picture")} had to be left out.`;
    answer.node.prepend(element("p", "warning", breakable(warning)));
  }
  byId("turns").append(element("div", "turn question", attached.map(thumbnail), text && element("p", "", text)), answer.node);
  byId("turns").scrollTop = byId("turns").scrollHeight;
  byId("composer").scrollIntoView({ block: "nearest" });
  let error;
  try {
    const request = { model, messages: [...unseen > 0 ? conversation.map(withoutPictures) : conversation, question] };
    for await (const chunk of complete(request, answer.requestID, signal)) answer.add(chunk);
  } catch (thrown) {
    if (!signal.aborted) error = thrown instanceof Refusal ? thrown.message : "The connection to the server was lost.";
  }
  answer.finish({ error, isStopped: signal.aborted });
  // A question without an answer is left out of later turns, since templates want the roles to alternate.
  const { text: content, reasoning } = answer;
  if (content) conversation.push(question, { role: "assistant", content, reasoning_content: reasoning || undefined });
  else if (error) {
    field("prompt").value ||= text;
    byId("turns").scrollTop = byId("turns").scrollHeight; // a long text has taken the error's room
  }
}

async function send() {
  const text = field("prompt").value.trim();
  if (text === "" && !hasPictures()) return;
  if (hasPictures() && !canSee()) {
    say("chat-error", "This model does not take pictures. Remove them, or choose another model.");
    return;
  }
  say("chat-error", "");
  field("prompt").value = "";
  running = new AbortController();
  say("send", "Stop");
  await ask(text, running.signal);
  say("send", "Send");
  running = undefined;
}

function newChat() {
  running?.abort();
  messages = [];
  dropPictures();
  say("chat-error", "");
  byId("turns").replaceChildren();
  byId("prompt").focus();
}

// A message that grows as it is written takes its room from the top of the conversation, and not from the last answer.
function holdTheEnd() {
  const turns = byId("turns");
  let height = 0;
  new ResizeObserver(() => {
    if (turns.clientHeight < height) turns.scrollTop += height - turns.clientHeight;
    height = turns.clientHeight;
  }).observe(turns);
}

export function startChat() {
  startPictures();
  holdTheEnd();
  byId("to-chat").addEventListener("click", () => {
    byId("chat").scrollIntoView();
    byId("prompt").focus({ preventScroll: true });
  });
  byId("chosen").addEventListener("change", drawAttach);
  byId("new-chat").addEventListener("click", newChat);
  byId("composer").addEventListener("submit", (event) => {
    event.preventDefault();
    if (running) running.abort();
    else send();
  });
  byId("prompt").addEventListener("keydown", (event) => {
    if (event.key === "Escape") running?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    if (!running) send();
  });
}
