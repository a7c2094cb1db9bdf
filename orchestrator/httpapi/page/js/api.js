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

/** @param {string} text */
export const setToken = (text) => sessionStorage.setItem("token", text);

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
  const response = await send(path, options);
  if (response.ok) return response;
  const body = await response.json().catch(() => null); // a proxy's error is not JSON
  throw new Refusal(response.status, body?.error);
}

/** @param {string} path @returns {Promise<any>} */
export const get = async (path) => (await call(path, { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

/** @returns {Promise<import("./types.js").Health>} whatever the status, since a server in trouble says why with a 503 */
export const getHealth = async () => (await send("health", { signal: AbortSignal.timeout(TIMEOUT_MS) })).json();

/** @param {unknown} error of a call */
export const reasonOf = (error) => error instanceof Refusal ? error.message : "no answer from the server";
