// Advice, with its flags and commands set apart to be copied.

import { copyable } from "./copy.js";
import { element } from "./dom.js";

/** @param {string} line in which each set of flags and each command is in backticks */
export const adviceItem = (line) => element("li", "", line.split(/`([^`]+)`/).map((text, i) => i % 2 ? copyable(text) : text));
