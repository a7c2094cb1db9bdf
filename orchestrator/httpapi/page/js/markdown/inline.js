// Reads emphasis, code and links in one pass. What is not well formed stays text.

/**
 * @typedef {string
 *   | {type: "code", text: string}
 *   | {type: "em" | "strong" | "del", children: Inline[]}
 *   | {type: "link", url: string, title?: string, children: Inline[]}} Inline
 */
/** @typedef {{marker: string, children: Inline[]}} Frame What follows an opening marker that is not yet closed. */

// It bounds the tree's depth, and how often a node is moved.
const MAX_OPEN = 16;

const TOKEN = /\\[!-/:-@[-`{-~]|\$\$?|`+|\*+|_+|~+|!?\[|\]|<https?:\/\/[^\s<>]+>|\bhttps?:\/\/[^\s<>[\]`*"]+/g;
const DESTINATION = /\(((?:[^\s()]|\([^\s()]{0,200}\)){1,2000})(?: "([^"\n]{0,200})")?\)/y;
// LaTeX stays as it was typed. Between single dollars it is short, and has no space at either end, unlike the text between two prices.
export const FORMULA_ENDS = new Map([["\\(", "\\)"], ["\\[", "\\]"], ["$$", "$$"]]);
const SHORT_FORMULA = /\$(?![\s$])(?:(?!\*\*)[^$`\n]){1,200}(?<!\s)\$(?!\d)/y;
const SAFE_URL = /^(?:https?:\/\/|mailto:)/i;

const isSpace = (/** @type {string} */ character) => /^\s?$/.test(character);
const isWord = (/** @type {string} */ character) => /[\p{L}\p{N}]/u.test(character);

/**
 * Maps where each run of backticks starts to where the next of its length does.
 * @param {string} text
 */
function pairBackticks(text) {
  /** @type {Map<number, number>} */
  const next = new Map();
  const lastOfLength = new Map();
  for (const { 0: run, index } of text.matchAll(/`+/g)) {
    if (lastOfLength.has(run.length)) next.set(lastOfLength.get(run.length), index);
    lastOfLength.set(run.length, index);
  }
  return next;
}

/**
 * Leaves out the punctuation that ends the sentence around a URL.
 * @param {string} text
 */
function bareURL(text) {
  const punctuation = text.includes("(") ? ".,;:!?'_~" : ".,;:!?'_~)";
  let end = text.length;
  while (punctuation.includes(text[end - 1])) end--;
  return text.slice(0, end);
}

class Reader {
  /** @type {Frame[]} */
  #open = [{ marker: "", children: [] }];
  #at = 0;
  #text;
  #closingBackticks;
  /** @type {Set<string>} The ends of formulas that the rest of the text lacks. */
  #absentEnds = new Set();

  /** @param {string} text */
  constructor(text) {
    this.#text = text;
    this.#closingBackticks = pairBackticks(text);
  }

  read() {
    for (;;) {
      TOKEN.lastIndex = this.#at;
      const match = TOKEN.exec(this.#text);
      this.#add(this.#text.slice(this.#at, match?.index));
      if (!match) return this.#unwindTo(0).children;
      this.#at = match.index + match[0].length;
      this.#take(match[0], match.index);
    }
  }

  /** @param {string} token @param {number} start */
  #take(token, start) {
    switch (token[0]) {
      case "\\": return "()[]".includes(token[1]) ? this.#formula(token, start) : this.#add(token[1]);
      case "$": return this.#formula(token, start);
      case "`": return this.#code(token, start);
      case "[": case "!": return this.#begin(token);
      case "]": return this.#endLink();
      case "<": return this.#addURL(token.slice(1, -1));
      case "h":
        this.#at = start + bareURL(token).length;
        return this.#addURL(bareURL(token));
      default: return this.#emphasis(token, start);
    }
  }

  /** @param {Inline} node */
  #add(node) {
    const { children } = this.#open[this.#open.length - 1];
    if (typeof node === "string" && typeof children.at(-1) === "string") children[children.length - 1] += node;
    else if (node !== "") children.push(node);
  }

  /** @param {string} url */
  #addURL(url) {
    this.#add({ type: "link", url, children: [url] });
  }

  /** @param {string} marker */
  #begin(marker) {
    if (this.#open.length < MAX_OPEN) this.#open.push({ marker, children: [] });
    else this.#add(marker);
  }

  /**
   * Turns the markers that were opened after a frame back into text, and returns that frame.
   * @param {number} depth
   */
  #unwindTo(depth) {
    for (const { marker, children } of this.#open.splice(depth + 1)) {
      this.#add(marker);
      for (const child of children) this.#add(child);
    }
    return this.#open[depth];
  }

  /** @param {string} run @param {number} start */
  #code(run, start) {
    const end = this.#closingBackticks.get(start);
    if (end === undefined) return this.#add(run);
    const text = this.#text.slice(this.#at, end);
    this.#at = end + run.length;
    this.#add({ type: "code", text: text.length > 2 && text.startsWith(" ") && text.endsWith(" ") ? text.slice(1, -1) : text });
  }

  /** @param {string} marker @param {number} start */
  #formula(marker, start) {
    const end = FORMULA_ENDS.get(marker);
    if (end && !this.#absentEnds.has(end)) {
      const at = this.#text.indexOf(end, this.#at);
      if (at < 0) this.#absentEnds.add(end);
      else this.#at = at + end.length;
    }
    SHORT_FORMULA.lastIndex = start;
    if (SHORT_FORMULA.test(this.#text)) this.#at = SHORT_FORMULA.lastIndex;
    this.#add(this.#text.slice(start, this.#at));
  }

  // A picture becomes a link to it, since loading it would tell its host what the model wrote.
  #endLink() {
    const depth = this.#open.findLastIndex(({ marker }) => marker.endsWith("["));
    if (depth < 0) return this.#add("]");
    DESTINATION.lastIndex = this.#at;
    const [whole = "", url = "", title] = DESTINATION.exec(this.#text) ?? [];
    if (!SAFE_URL.test(url)) {
      this.#unwindTo(depth - 1);
      return this.#add("]");
    }
    const { children } = this.#unwindTo(depth);
    this.#open.pop();
    this.#at += whole.length;
    this.#add({ type: "link", url, ...title && { title }, children: children.length ? children : [url] });
  }

  /** @param {string} run of *, _ or ~ @param {number} start */
  #emphasis(run, start) {
    if (run[0] === "~" ? run.length !== 2 : run.length > 3) return this.#add(run);
    const [before, after] = [this.#text.charAt(start - 1), this.#text.charAt(this.#at)];
    // Underscores within a word belong to a name, and a single star within one is a product.
    const isWithinWord = isWord(before) && isWord(after);
    if (isWithinWord && (run[0] === "_" || run === "*")) return this.#add(run);
    const opensWord = !isWord(before) && isWord(after) && this.#open.at(-1)?.marker !== run;
    const rest = isSpace(before) || opensWord ? run : this.#close(run);
    if (rest && !isSpace(after)) this.#begin(rest);
    else this.#add(rest);
  }

  /** @param {string} run @returns {string} what is left of it */
  #close(run) {
    const depth = this.#open.findLastIndex(({ marker }) => marker[0] === run[0]);
    if (depth < 0 || this.#open[depth].children.length === 0) return run;
    const { marker, children } = this.#unwindTo(depth);
    const used = Math.min(2, marker.length, run.length);
    this.#open.pop();
    if (marker.length > used) this.#begin(marker.slice(used));
    this.#add({ type: run[0] === "~" ? "del" : used === 2 ? "strong" : "em", children });
    return run.length > used ? this.#close(run.slice(used)) : "";
  }
}

/** @param {string} text @returns {Inline[]} */
export const parseInline = (text) => new Reader(text).read();
