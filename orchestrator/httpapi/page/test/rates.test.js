import assert from "node:assert/strict";
import { test } from "node:test";
import { Rates } from "../js/status/rates.js";

/** @import { Summary } from "../js/types.js" */
/** @typedef {{tokens?: number, running?: number, flows?: Record<string, number>}} Reading with each worker's tokens */

/** @param {Reading[]} readings one second apart */
function ratesAfter(readings) {
  const rates = new Rates();
  readings.forEach(({ tokens = 0, running = 0, flows = {} }, second) => {
    const workers = Object.entries(flows).map(([replica, n]) =>
      ({ stage: "decode", replica, running, ...n && { flow: { tokens_in: 0, tokens_out: n, sent_bytes: 0 } } }));
    rates.add(1000 * second, /** @type {Summary} */ ({ output_tokens: tokens, e2e_requests: 0, failed_admitted: {}, running, workers }));
  });
  return { seconds: rates.seconds, tokens: rates.of((s) => s.output_tokens), flow: rates.ofFlow("decode", "tokens_out") };
}

const idle = (/** @type {number} */ seconds, tokens = 0) => Array(seconds).fill({ tokens, flows: { a: tokens } });
const working = (/** @type {number} */ tokens) => ({ tokens, running: 1, flows: { a: tokens } });

test("one reading gives no rate, and an idle server's is zero", () => {
  assert.deepEqual(ratesAfter([working(500)]), { seconds: undefined, tokens: undefined, flow: undefined });
  assert.deepEqual(ratesAfter([working(5), ...idle(12, 70)]), { seconds: 10, tokens: 0, flow: 0 });
});

test("the first request has its rate from the first poll on", () => {
  assert.deepEqual(ratesAfter([...idle(8), working(20)]), { seconds: 1, tokens: 20, flow: 20 });
  assert.deepEqual(ratesAfter([...idle(8), working(20), working(40), working(60)]), { seconds: 3, tokens: 20, flow: 20 });
});

test("a request between two polls counts whole", () => {
  assert.deepEqual(ratesAfter([...idle(8), ...idle(2, 8)]), { seconds: 2, tokens: 4, flow: 4 });
});

test("a server that has started again is measured afresh", () => {
  assert.deepEqual(ratesAfter([working(900), working(920), working(5), working(35)]), { seconds: 1, tokens: 30, flow: 30 });
});

test("workers that join, leave or start again make no jump", () => {
  const flowAfter = (/** @type {Record<string, number>[]} */ ...all) => ratesAfter(all.map((flows) => ({ flows, running: 1 }))).flow;
  assert.equal(flowAfter({ a: 10 }, { a: 20, old: 9000 }, { a: 30, old: 9000 }), 10);
  assert.equal(flowAfter({ a: 10, b: 100 }, { a: 20, b: 120 }, { a: 30 }), 20);
  assert.equal(flowAfter({ a: 500 }, { a: 510 }, { a: 10 }), 10);
});
