// Text with a button that copies it.

import { byId, element, say } from "./dom.js";

const TOAST_MS = 1500;

/** @param {string} text */
function copyButton(text) {
  const button = element("button", "copy");
  button.type = "button";
  button.title = "Copy";
  button.ariaLabel = `Copy ${text.slice(0, 80)}`;
  return button;
}

/**
 * Each word has a box of its own, so that a line does not break at the dashes of a flag.
 * @param {string} text
 */
export function copyable(text) {
  const words = text.split(/( )/).map((part) => part === " " ? part : element("span", "", part));
  return element("span", "copyable", element("code", "", words), copyButton(text));
}

/** @param {string} text */
export const copyableBlock = (text) => element("div", "copyable", element("pre", "", element("code", "", text)), copyButton(text));

export function startCopying() {
  document.addEventListener("click", ({ target }) => {
    const source = target instanceof Element && target.matches(".copy") && target.previousElementSibling;
    if (!source) return;
    // navigator.clipboard is absent from a page that comes over plain HTTP from another machine.
    getSelection()?.selectAllChildren(source);
    if (!document.execCommand("copy")) return;
    getSelection()?.removeAllRanges();
    say("toast", "Copied");
    byId("toast").animate({ opacity: [1, 1, 0] }, TOAST_MS).onfinish = () => say("toast", "");
  });
}
