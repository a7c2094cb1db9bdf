// The heat map of the experts' use, and the state of their cache.

/** @import { ExpertCache, Summary, Tier } from "../types.js" */
import { byId, element, field, say, show, styled } from "../dom.js";
import { percent, size, sum } from "../format.js";

const MAX_TICKS = 8;

/** @type {number[][]} By layer and expert, its share of the uses in its layer. */
let shares = [];

const canvas = () => /** @type {HTMLCanvasElement} */ (byId("heat"));

/** @param {ExpertCache[]} caches of which each part of a split model knows only its own layers */
function sharesOf(caches) {
  const layers = Math.max(...caches.map((cache) => cache.heat?.length ?? 0));
  return Array.from({ length: layers }, (_, layer) => {
    const rows = caches.map((cache) => cache.heat?.[layer] ?? []);
    const uses = Array.from({ length: Math.max(...rows.map((row) => row.length)) }, (__, i) => sum(rows.map((row) => row[i] ?? 0)));
    const total = sum(uses);
    return uses.map((n) => n && n / total);
  });
}

/** @param {number} cells @param {"top" | "left"} side */
function ticks(cells, side) {
  const step = 2 ** Math.max(0, Math.ceil(Math.log2(cells / MAX_TICKS)));
  return Array.from({ length: Math.ceil(cells / step) }, (_, i) =>
    styled(element("span", "", String(i * step)), { [side]: `${100 * (i * step + 0.5) / cells}%` }));
}

// The canvas has one pixel for each expert, and the style sheet stretches it.
function drawMap() {
  const [layers, experts] = [shares.length, Math.max(1, ...shares.map((row) => row.length))];
  const hottest = Math.max(...shares.map((row) => Math.max(0, ...row)));
  byId("map").hidden = hottest === 0;
  if (hottest === 0) {
    say("scale", "No expert has been used yet.");
    return;
  }
  Object.assign(canvas(), { width: experts, height: layers, ariaLabel: `The use of ${experts} experts in each of ${layers} layers` });
  styled(byId("cells"), { "--layers": String(layers), "--experts": String(experts) }).classList.toggle("fine", experts > 64);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas().getContext("2d"));
  context.fillStyle = getComputedStyle(canvas()).color;
  shares.forEach((row, layer) => row.forEach((share, expert) => {
    context.globalAlpha = share / hottest;
    context.fillRect(expert, layer, 1, 1);
  }));
  show(byId("layer-axis"), ticks(layers, "top"));
  show(byId("expert-axis"), ticks(experts, "left"));
  show(byId("scale"), ["0%", element("span", "ramp"), `${percent(hottest)} of its layer's uses`]);
}

/** @param {Tier} tier */
const usage = (tier) => `${size(tier.used_bytes)} of ${size(tier.capacity_bytes)}`;

/** @param {Summary} summary */
export function drawExperts(summary) {
  // One map cannot show two models. It is of the one that is chosen for the chat, if that has experts.
  const holders = summary.workers.filter((w) => w.engine?.expert_cache?.heat?.length);
  const model = (holders.find((w) => w.model === field("chosen").value) ?? holders[0])?.model;
  const caches = holders.flatMap((w) => w.model === model && w.engine?.expert_cache || []);
  byId("experts").hidden = caches.length === 0;
  if (caches.length === 0) return;
  say("heated", byId("several").hidden ? "how often each is used" : `of ${model}`);
  shares = sharesOf(caches);
  drawMap();
  say("cache", caches.map((cache) => `Cache: ${usage(cache)} in use, for ${size(cache.model_bytes)} of experts.` +
    (cache.vram ? ` VRAM (${cache.vram.backend}): ${usage(cache.vram)}.` : "")).join(" "));
}

export function startExperts() {
  const describe = (/** @type {PointerEvent} */ { offsetX, offsetY }) => {
    const { width, height, clientWidth, clientHeight } = canvas();
    const [layer, expert] = [Math.floor(height * offsetY / clientHeight), Math.floor(width * offsetX / clientWidth)];
    const share = shares[layer]?.[expert];
    say("cell", share === undefined ? "" : `Layer ${layer}, expert ${expert}: ${percent(share)}`);
  };
  canvas().addEventListener("pointermove", describe);
  canvas().addEventListener("pointerdown", describe);
}
