// Text only ever enters the page as text nodes, and the server's content security policy forbids every way to parse it as markup.

/** @typedef {Node | string | false | undefined} Child What is false or undefined is left out. */

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/** @param {string} id of an input, a select or a textarea */
export const field = (id) => /** @type {HTMLInputElement} */ (byId(id));

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Child | Child[])} children
 */
export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) {
    if (child) node.append(child);
  }
  return node;
}

/**
 * @template {HTMLElement} T
 * @param {T} node
 * @param {Record<string, string>} styles
 */
export function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

/**
 * Lets a line end after each slash and underscore of a name. Browsers allow that only after a dash, and would cut a word instead.
 * @param {string} [text]
 */
export const breakable = (text = "") => text.split(/(?<=\w[/_])/).flatMap((part, i) => i ? [element("wbr", ""), part] : part);

/** @param {string} text @param {boolean} [isBad] */
export const note = (text, isBad) => element("p", isBad ? "quiet bad" : "quiet", breakable(text));

/** @param {number} share from 0 to 1 */
export const meter = (share) => element("div", "meter", styled(element("div", ""), { width: `${100 * share}%` }));

/**
 * Makes parent's content equal to children. It changes only what differs, so that focus and selection survive.
 * A node that is kept also keeps its listeners, so children must have none.
 * @param {Element} parent
 * @param {Child[]} children
 */
export function show(parent, children) {
  const old = [...parent.childNodes];
  const wanted = children.flatMap((child) => typeof child === "string" ? [new Text(child)] : child || []);
  wanted.forEach((node, i) => old[i] ? patch(old[i], node) : parent.append(node));
  for (const node of old.slice(wanted.length)) node.remove();
}

/** @param {ChildNode} old @param {Node} wanted */
function patch(old, wanted) {
  if (old.isEqualNode(wanted)) return;
  if (old instanceof Text && wanted instanceof Text) {
    const keptLength = wanted.data.startsWith(old.data) ? old.length : 0;
    old.replaceData(keptLength, old.length, wanted.data.slice(keptLength));
  } else if (old instanceof Element && wanted instanceof Element && old.cloneNode().isEqualNode(wanted.cloneNode())) {
    show(old, [...wanted.childNodes]);
  } else {
    old.replaceWith(wanted);
  }
}

/** @param {string} id @param {string} text */
export const say = (id, text) => show(byId(id), [text]);

/** @param {Node} node */
export function holdsSelection(node) {
  const selection = getSelection();
  return selection !== null && !selection.isCollapsed && selection.containsNode(node, true);
}
