// Builds the nodes of a Markdown text.

/** @import { Block } from "./blocks.js" */
/** @import { Inline } from "./inline.js" */
import { copyableBlock } from "../copy.js";
import { element, styled } from "../dom.js";
import { parse } from "./blocks.js";

/** @param {Inline[]} nodes @param {boolean} [isInLink] since links do not nest */
const inlines = (nodes, isInLink = false) => nodes.map((node) => inline(node, isInLink));

/** @param {Inline} node @param {boolean} isInLink @returns {Node | string} */
function inline(node, isInLink) {
  if (typeof node === "string") return node;
  if (node.type === "code") return element("code", "", node.text);
  if (node.type !== "link") return element(node.type, "", inlines(node.children, isInLink));
  if (isInLink) return element("span", "", inlines(node.children, true));
  const title = [node.title, node.url].filter(Boolean).join("\n");
  return Object.assign(element("a", "", inlines(node.children, true)), { href: node.url, title, target: "_blank", rel: "noreferrer" });
}

// The page's own headings take the first two levels.
const HEADINGS = /** @type {const} */ (["h3", "h4", "h5", "h6", "h6", "h6"]);

/** @param {Block} node @returns {HTMLElement} */
function block(node) {
  switch (node.type) {
    case "paragraph": return element("p", "", inlines(node.children));
    case "heading": return element(HEADINGS[node.level - 1], "", inlines(node.children));
    case "fence": return element("div", "fence", node.language && element("small", "quiet", node.language), copyableBlock(node.text));
    case "rule": return element("hr", "");
    case "quote": return element("blockquote", "", node.blocks.map(block));
    case "list":
      return element(node.items[0].number ? "ol" : "ul", "", node.items.map(({ number, blocks }) =>
        Object.assign(element("li", "", blocks.map(block)), number ? { value: Number(number) } : {})));
    case "table":
      return element("div", "scrolls", element("table", "", node.rows.map((cells, row) => element("tr", "", cells.map((cell, i) =>
        styled(element(row ? "td" : "th", "", inlines(cell)), { "text-align": node.aligns[i] ?? "left" }))))));
  }
}

/** @param {string} text */
export const render = (text) => parse(text).map(block);
