import assert from "node:assert/strict";
import { test } from "node:test";
import { parse } from "../js/markdown/blocks.js";

/** @import { Block } from "../js/markdown/blocks.js" */
/** @import { Inline } from "../js/markdown/inline.js" */

/**
 * Writes a tree as kind‹content›. All that is not a kind comes from the source, in the source's order.
 * @param {(Block | Inline)[]} nodes
 * @param {(kind: string, content: string) => string} wrap
 * @returns {string}
 */
function outline(nodes, wrap = (kind, content) => `${kind}‹${content}›`) {
  const inner = (/** @type {(Block | Inline)[]} */ children) => outline(children, wrap);
  return nodes.map((node) => {
    if (typeof node === "string") return node;
    switch (node.type) {
      case "code": return wrap("code", node.text);
      case "fence": return wrap("fence", `${node.language}:${node.text}`);
      case "rule": return wrap("rule", "");
      case "quote": return wrap("quote", inner(node.blocks));
      case "heading": return wrap(`h${node.level}`, inner(node.children));
      case "list": return wrap("list", node.items.map(({ number = "", blocks }) => wrap("item", number + inner(blocks))).join(""));
      case "table": return wrap(`table ${node.aligns}`, node.rows.map((cells) => cells.map(inner).join("¦")).join("/"));
      case "link": {
        assert.match(new URL(node.url.replace(/\/\/.*/s, "//host")).protocol, /^(https?|mailto):$/);
        return wrap("link", [inner(node.children), node.url, node.title].filter(Boolean).join("→"));
      }
      default: return wrap(node.type === "paragraph" ? "p" : node.type, inner(node.children));
    }
  }).join("");
}

test("what models write is read as it is meant", () => {
  for (const [source, want] of [
    ["# One\n### Three\n#hashtag", "h1‹One›h3‹Three›p‹#hashtag›"],
    ["Title\n=====\ntext\n\n---\nmore", "h1‹Title›p‹text›rule‹›p‹more›"],
    ["a\r\nb\r\n\r\nc", "p‹a\nb›p‹c›"],
    ["*a* **b** ***c*** _d_ __e__ ~~f~~", "p‹em‹a› strong‹b› em‹strong‹c›› em‹d› strong‹e› del‹f››"],
    ["**a *b* c** *d **e** f* **g *h***", "p‹strong‹a em‹b› c› em‹d strong‹e› f› strong‹g em‹h›››"],
    ["**Note:**text, **注意**：文字**粗**体", "p‹strong‹Note:›text, strong‹注意›：文字strong‹粗›体›"],
    ["2 * 3 * 4, 2*3*4, snake_case_name, ~5 to ~6", "p‹2 * 3 * 4, 2*3*4, snake_case_name, ~5 to ~6›"],
    ["**not closed, \\*escaped\\*", "p‹**not closed, *escaped*›"],
    ["`*a*` and `` ` `` and `open", "p‹code‹*a*› and code‹`› and `open›"],
    ["```go\nif a {\n\n\t# b\n}\n```\nafter", "fence‹go:if a {\n\n\t# b\n}›p‹after›"],
    ["````\n```\n````", "fence‹:```›"],
    ["```\nstill streaming", "fence‹:still streaming›"],
    ["```make\n\t- rm x\n```", "fence‹make:\t- rm x›"],
    ["> a\n> > b\n\nc", "quote‹p‹a›quote‹p‹b›››p‹c›"],
    ["Steps:\n3. a\n\n4. b\n   - c\n  - d\n- e", "p‹Steps:›list‹item‹3p‹a››item‹4p‹b›list‹item‹p‹c››item‹p‹d›››››list‹item‹p‹e›››"],
    ["- a\n\t- b", "list‹item‹p‹a›list‹item‹p‹b›››››"],
    ["1. Run:\n   ```sh\n   ls\n   ```", "list‹item‹1p‹Run:›fence‹sh:ls›››"],
    ["| a | b | c |\n|:--|:-:|--:|\n| `x\\|y` | *z* | 1 | extra |", "table left,center,right‹a¦b¦c/code‹x|y›¦em‹z›¦1¦extra›"],
    ["a | b\nc | d", "p‹a | b\nc | d›"],
    ['[*a*](https://x.test/a_(b) "t") [1] [m](mailto:a@x.test)', "p‹link‹em‹a›→https://x.test/a_(b)→t› [1] link‹m→mailto:a@x.test››"],
    ["(see https://x.test/a_b_c).", "p‹(see link‹https://x.test/a_b_c→https://x.test/a_b_c›).›"],
    ["![cat](https://x.test/cat.png)", "p‹link‹cat→https://x.test/cat.png››"],
    ["**a [b** c]", "p‹strong‹a [b› c]›"],
  ]) {
    assert.equal(outline(parse(source)), want);
  }
});

test("LaTeX stays as it was typed", () => {
  for (const source of [
    String.raw`\(x^2\) and \(a^* + b^*\), \[\{ _a_ \\ [b](https://x.test) \}\]`, String.raw`still \(streaming, and \] alone`,
    "\\[\na\n- b\n===\n\\]", "$$\na \\\\\n+ b\n$$", String.raw`$$\{a\}$$ and $x^*$ or $y^*$`,
  ]) {
    assert.deepEqual(parse(source), [{ type: "paragraph", children: [source] }]);
  }
  assert.equal(outline(parse("So:\n\\[\n- a\n\\]\n- **\\(b\\)**")), "p‹So:›p‹\\[\n- a\n\\]›list‹item‹p‹strong‹\\(b\\)››››");
  assert.equal(outline(parse("**$5** or *$6*, $a `$`")), "p‹strong‹$5› or em‹$6›, $a code‹$››");
});

test("HTML, and links of other schemes, stay text", () => {
  for (const source of [
    "<b onclick=x>a</b> &lt;", "[a](javascript:alert(1))", "[a](JaVaScRiPt:x)", "![a](data:image/png;base64,AA)", "[a](//x.test)",
    "[a](/v1/stats)", "[a](#request=1)", "<javascript:x>", "[a](\u0001javascript:x)", "[a](file:///etc/hosts)",
  ]) {
    assert.deepEqual(parse(source), [{ type: "paragraph", children: [source] }]);
  }
});

const PIECES = [
  "*", "**", "***", "_", "__", "~~", "`", "``", "```", "~~~", "[", "![", "]", "](", "(", ")", "<", ">", "> ", "\\", "|", "|-|", "-", "- ",
  "* ", "1. ", "23) ", "# ", "## ", "===", "---", "\n", "\n", "\n\n", "\r\n", " ", " ", "  ", "\t", '"', ' "', ".", "\u2028", "😀", "\ud800",
  "https://", "](https://", "](mailto:", "](javascript:", "\\(", "\\)", "\\[", "\\]", "$", "$$",
];

test("any text is read, and all its letters and digits come out in order", () => {
  let state = Number(process.env.SEED ?? 1);
  const below = (/** @type {number} */ n) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor(state / 2 ** 32 * n);
  };
  const words = (/** @type {string} */ text) => [...text.replace(/[^\p{L}\p{N}]/gu, "")];
  for (let round = 0; round < Number(process.env.ROUNDS ?? 10000); round++) {
    // Each letter occurs once, so that no other can stand in for it.
    const source = Array.from({ length: below(60) }, (_, i) => below(3) ? PIECES[below(PIECES.length)] : String.fromCharCode(0x4e00 + i));
    const want = words(source.join(""));
    const got = words(outline(parse(source.join("")), (_, content) => content));
    const found = got.reduce((n, letter) => n + Number(letter === want[n]), 0); // a bare URL comes out twice
    assert.equal(found, want.length, JSON.stringify(source.join("")));
  }
});

// At this size, quadratic time would pass the runner's time limit, and recursion without a bound would overflow the stack.
test("long runs of one construct take linear time", () => {
  const LENGTH = 400000;
  for (const unit of [
    "*", "*a ", "**a _b ", "a* ", "`", "`a``", "[", "[a](", "[a](()", "![[a]", "](a \"", "<https://", "https://.", "\\", " ", "\t", "\n",
    ">", "> - ", "- ", "1. ", "- a\n", "-", "|", "|-\n", "a|\n", "#", "=", "```\n~~~\n", "a\n", "\\(", "\\[\n", "\\[\n\n", "$a ", "$$\n",
  ]) {
    const tree = parse(`${unit.repeat(LENGTH / unit.length)}\nend`);
    assert.match(outline(tree.slice(-1), (_, content) => content).slice(-10), /end$/, JSON.stringify(unit));
  }
});
