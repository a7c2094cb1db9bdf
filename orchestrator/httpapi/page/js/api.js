// Calls the server. Paths are relative, so that the page also works below a proxy's prefix.

const TIMEOUT_MS = 8000;

/** An answer with an error status. */
export class Refusal extends Error {
  /** @param {number} status @param {{code?: string, message?: string}} [error] */
  constructor(status, error) {
    super([error?.code ?? `status ${status}`, error?.message].filter(Boolean).join(": "));
    this.status = status;
  }
}

// The token lasts as long as the tab.
export const token = () => sessionStorage.getItem("token") ?? "";

// While the server is known to refuse the token, or the lack of one, no call is made: each would count among its refusals.
let isLockedOut = false;

/** @param {string} text */
export function setToken(text) {
  sessionStorage.setItem("token", text);
  isLockedOut = text === "";
}

/**
 * @param {string} path
 * @param {RequestInit} options
 */
function send(path, options) {
  const headers = new Headers(options.headers);
  // A header takes one character for each byte, and the server compares UTF-8.
  if (token()) headers.set("Authorization", `Bearer ${String.fromCharCode(...new TextEncoder().encode(token()))}`);
  return fetch(path, { ...options, headers });
}

/**
 * Throws a Refusal unless the status is a success.
 * @param {string} path
 * @param {RequestInit} options
 */
export async function call(path, options) {
  if (isLockedOut) throw new Refusal(401, { code: "invalid_token", message: "give the server's token at the top of the page" });
  const sentToken = token();
  const response = await send(path, options);
  if (response.ok) return response;
  isLockedOut ||= response.status === 401 && sentToken === token();
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  throw new Refusal(response.status, body?.error);
}

/** @param {string} path @returns {Promise<any>} */
export const get = async (path) => (await call(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

/** @returns {Promise<import("./types.js").Health>} whatever the status, since a server in trouble says why with a 503 */
export async function getHealth() {
  const health = await (await send("health", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();
  if (health.needs_token && !token()) isLockedOut = true;
  return health;
}

/** @param {string} text */
export const byteLength = (text) => new TextEncoder().encode(text).length;

/** @param {unknown} error of a call */
export const reasonOf = (error) => error instanceof Refusal ? error.message : "no answer from the server";
