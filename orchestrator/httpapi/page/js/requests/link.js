// A request's own address: the page's, with #request=ID.

import { byteLength } from "../api.js";

const MAX_ID_BYTES = 256;

/** @param {string} id */
export const linkTo = (id) => `#${new URLSearchParams({ request: id })}`;

/** @param {string} id */
export const linkToLedger = (id) => `${linkTo(id)}&ledger`;

export const leadsToLedger = () => new URLSearchParams(location.hash.slice(1)).has("ledger");

/**
 * The server refuses other ids, and a browser takes "." and ".." for steps in the path.
 * @param {string} id
 */
export const isLinkable = (id) => byteLength(id) <= MAX_ID_BYTES && !/\p{Cc}|^\.\.?$/u.test(id);

export const linkedID = () => new URLSearchParams(location.hash.slice(1)).get("request") || undefined;

/**
 * Changes the address without a step in the browser's history, and without an event.
 * @param {string} [id]
 */
export const setLinkedID = (id) => history.replaceState(null, "", id ? linkTo(id) : location.pathname + location.search);
