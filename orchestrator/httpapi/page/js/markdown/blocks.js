// Reads the Markdown that chat models write into a tree. It takes linear time, and any text is valid. HTML is text like any other.

/** @import { Inline } from "./inline.js" */
import { FORMULA_ENDS, parseInline } from "./inline.js";

/**
 * @typedef {{type: "paragraph", children: Inline[]}
 *   | {type: "heading", level: number, children: Inline[]}
 *   | {type: "fence", language: string, text: string}
 *   | {type: "rule"}
 *   | {type: "quote", blocks: Block[]}
 *   | {type: "list", items: Item[]}
 *   | {type: "table", aligns: string[], rows: Inline[][][]}} Block
 */
/** @typedef {{number?: string, blocks: Block[]}} Item */
/**
 * A reader returns the block that begins at a line and the line after it, or nothing if its kind does not begin there.
 * @typedef {(lines: string[], at: number, depth: number) => [Block, number] | undefined} BlockReader
 */

// Quotes and lists that are nested deeper stay text, so that no line is read more often.
const MAX_DEPTH = 8;

const HEADING = /^ {0,3}(#{1,6}) (.*)$/s;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^([ \t]*)(?:[-*+]|(\d{1,9})[.)]) /;

const isBlank = (/** @type {string} */ line) => line.trim() === "";
const isRule = (/** @type {string} */ line) => /^(?:-{3,}|\*{3,}|_{3,})$/.test(line.replaceAll(" ", ""));
const indentOf = (/** @type {string} */ line) => line.search(/[^ \t]|$/);
const unindented = (/** @type {string} */ line, /** @type {number} */ most) => line.slice(Math.min(most, indentOf(line)));

/**
 * The first line from `from` on that fails the test.
 * @param {string[]} lines @param {number} from @param {(line: string, at: number) => boolean} test
 */
function skip(lines, from, test) {
  let at = from;
  while (at < lines.length && test(lines[at], at)) at++;
  return at;
}

/** @param {string} line */
function fenceOf(line) {
  const indent = indentOf(line);
  const marker = /^(?:`{3,}|~{3,})/.exec(line.slice(indent))?.[0];
  const language = line.slice(indent + (marker?.length ?? 0)).trim();
  return marker && !language.includes("`") ? { indent, marker, language } : undefined;
}

/** @type {BlockReader} A fence that is not closed runs to the end, as it does while an answer streams. */
function readFence(lines, at) {
  const fence = fenceOf(lines[at]);
  if (!fence) return undefined;
  const end = skip(lines, at + 1, (line) => {
    const other = fenceOf(line);
    return !other || other.language !== "" || !other.marker.startsWith(fence.marker);
  });
  const text = lines.slice(at + 1, end).map((line) => unindented(line, fence.indent)).join("\n");
  return [{ type: "fence", language: fence.language, text }, end + 1];
}

/**
 * The marker that ends the formula that a line begins and leaves open.
 * @param {string} line
 */
function formulaEndOf(line) {
  const text = line.trimStart();
  const end = FORMULA_ENDS.get(text.slice(0, 2));
  return end && !text.includes(end, 2) ? end : undefined;
}

/** @type {BlockReader} A formula's lines are no list or heading, even if they begin with a sign. A blank line ends it too. */
function readFormula(lines, at) {
  const marker = formulaEndOf(lines[at]);
  if (!marker) return undefined;
  const end = skip(lines, at + 1, (line) => !isBlank(line) && !line.includes(marker)) + 1;
  return [{ type: "paragraph", children: parseInline(lines.slice(at, end).join("\n").trim()) }, end];
}

/** @type {BlockReader} */
function readHeading(lines, at) {
  const match = HEADING.exec(lines[at]);
  return match ? [{ type: "heading", level: match[1].length, children: parseInline(match[2].trim()) }, at + 1] : undefined;
}

/** @type {BlockReader} */
const readRule = (lines, at) => isRule(lines[at]) ? [{ type: "rule" }, at + 1] : undefined;

/** @type {BlockReader} */
function readQuote(lines, at, depth) {
  if (depth === MAX_DEPTH || !QUOTE.test(lines[at])) return undefined;
  const end = skip(lines, at, (line) => QUOTE.test(line));
  return [{ type: "quote", blocks: readBlocks(lines.slice(at, end).map((line) => line.replace(QUOTE, "")), depth + 1) }, end];
}

/** @type {BlockReader} An item has the lines that are indented further than its marker by two spaces or a tab. */
function readList(lines, start, depth) {
  /** @type {Item[]} */
  const items = [];
  let at = start;
  while (depth < MAX_DEPTH && at < lines.length && !isRule(lines[at])) {
    const [marker, indent, number] = ITEM.exec(lines[at]) ?? [];
    if (!marker || items.length > 0 && (number === undefined) !== (items[0].number === undefined)) break;
    const end = skip(lines, at + 1, (line) => isBlank(line) || indentOf(line) > indent.length + (line.startsWith("\t") ? 0 : 1));
    const own = [lines[at].slice(marker.length), ...lines.slice(at + 1, end).map((line) => unindented(line, marker.length))];
    items.push({ ...number && { number }, blocks: readBlocks(own, depth + 1) });
    at = end;
  }
  return items.length ? [{ type: "list", items }, at] : undefined;
}

/** @param {string} line */
const cellsOf = (line) =>
  line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim().replaceAll("\\|", "|"));

/** @param {string[]} lines @param {number} at */
const beginsTable = (lines, at) =>
  lines[at].includes("|") && (lines[at + 1] ?? "").includes("|") && cellsOf(lines[at + 1]).every((cell) => /^:?-+:?$/.test(cell));

/** @type {BlockReader} A row keeps all its cells, even more than the head has. */
function readTable(lines, at) {
  if (!beginsTable(lines, at)) return undefined;
  const end = skip(lines, at + 2, (line) => line.includes("|"));
  const aligns = cellsOf(lines[at + 1]).map((cell) => !cell.endsWith(":") ? "left" : cell.startsWith(":") ? "center" : "right");
  const rows = [lines[at], ...lines.slice(at + 2, end)].map((line) => cellsOf(line).map(parseInline));
  return [{ type: "table", aligns, rows }, end];
}

/** @type {BlockReader} */
function readParagraph(lines, at) {
  const isUnderline = (/** @type {string} */ line) => /^={3,}$/.test(line.trim());
  const end = skip(lines, at + 1, (line, i) => !(isBlank(line) || isRule(line) || isUnderline(line) || fenceOf(line) ||
    formulaEndOf(line) || [HEADING, QUOTE, ITEM].some((start) => start.test(line)) || beginsTable(lines, i)));
  const children = parseInline(lines.slice(at, end).join("\n").trim());
  return isUnderline(lines[end] ?? "") ? [{ type: "heading", level: 1, children }, end + 1] : [{ type: "paragraph", children }, end];
}

const READERS = [readFence, readFormula, readHeading, readRule, readQuote, readList, readTable, readParagraph];

/** @param {string[]} lines @param {number} depth */
function readBlocks(lines, depth) {
  /** @type {Block[]} */
  const blocks = [];
  for (let at = skip(lines, 0, isBlank); at < lines.length;) {
    for (const reader of READERS) {
      const found = reader(lines, at, depth);
      if (!found) continue;
      blocks.push(found[0]);
      at = skip(lines, found[1], isBlank);
      break;
    }
  }
  return blocks;
}

/** @param {string} text */
export const parse = (text) => readBlocks(text.split(/\r?\n/), 0);
