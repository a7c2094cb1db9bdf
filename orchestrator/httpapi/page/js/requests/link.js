// A request's own address: the page's, with #request=ID.

/** @param {string} id */
export const linkTo = (id) => `#${new URLSearchParams({ request: id })}`;

export const linkedID = () => new URLSearchParams(location.hash.slice(1)).get("request") || undefined;

/**
 * Changes the address without a step in the browser's history, and without an event.
 * @param {string} [id]
 */
export const setLinkedID = (id) => history.replaceState(null, "", id ? linkTo(id) : location.pathname + location.search);
