// One streamed chat completion.

import { Refusal, call } from "../api.js";

/** @typedef {{type: string, text?: string, image_url?: {url: string}}} Part */
/** @typedef {{role: string, content: string | Part[], reasoning_content?: string}} Message */
/**
 * @typedef {object} Chunk
 * @property {string} id
 * @property {string} model
 * @property {{delta: {content?: string, reasoning_content?: string}, finish_reason?: string | null}[]} choices
 * @property {string[]} [warnings]
 */

/**
 * Yields the data of each server-sent event, which Sluice writes on one line.
 * @param {ReadableStream<BufferSource>} body
 */
async function* events(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    yield* lines.filter((line) => line.startsWith("data:")).map((line) => line.slice("data:".length).trim());
  }
}

/**
 * Throws unless the answer comes whole.
 * @param {{model: string, messages: Message[]}} request
 * @param {string} requestID
 * @param {AbortSignal} signal
 * @returns {AsyncGenerator<Chunk>}
 */
export async function* complete(request, requestID, signal) {
  const response = await call("v1/chat/completions", {
    method: "POST", signal, headers: { "Content-Type": "application/json", "X-Request-Id": requestID },
    body: JSON.stringify({ ...request, stream: true }),
  });
  for await (const data of events(/** @type {ReadableStream} */ (response.body))) {
    if (data === "[DONE]") return;
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Refusal(response.status, chunk.error);
    yield chunk;
  }
  throw new Error("the stream was cut off");
}
