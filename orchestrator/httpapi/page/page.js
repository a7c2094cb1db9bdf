// Draws /v1/stats once a second. Text only ever enters the page as text nodes,
// and the server's content security policy forbids every way to parse it as markup.

const POLL_MS = 1000;
const RATE_WINDOW_MS = 10000;
const REQUESTS_SHOWN = 12;
const STAGE_COLOURS = ["#4f7fe0", "#23a68a", "#9a6fd8", "#d667a8", "#7fa83a", "#3aa5c9"];
const ENTRY_COLOURS = new Map([
  ["queue", "#8a97a8"], ["preprocess", "#8fc1ee"], ["transfer", "#b5835a"], ["expert_wait", "#f08c3a"],
  ["expert_copy", "#c9622b"], ["table_wait", "#8f4a2a"], ["batch_wait", "#e5c64b"], ["model_wait", "#5f6f86"],
  ["retry", "#dd4b57"], ["other", "#c3cad4"],
]);

const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

const note = (text, isBad) => element("p", isBad ? "quiet bad" : "quiet", text);
const meter = (share) => element("div", "meter", styled(element("div", ""), { width: percent(share) }));

function styled(node, styles) {
  for (const [name, value] of Object.entries(styles)) node.style.setProperty(name, value);
  return node;
}

// show leaves equal content alone, so that a selection or a tooltip survives a poll.
function show(id, children) {
  const old = [...byId(id).children];
  if (old.length !== children.length || old.some((node, i) => !node.isEqualNode(children[i]))) {
    byId(id).replaceChildren(...children);
  }
}

const number = (n) => Number.isNaN(n) ? "–" : n.toLocaleString("en", { maximumFractionDigits: n < 100 ? 1 : 0 });
const percent = (share) => `${Math.round(100 * share)}%`;

function duration(ms) {
  if (ms < 1) return `${Math.round(ms * 1000)} µs`;
  if (ms < 1000) return `${number(ms)} ms`;
  return ms < 120000 ? `${number(ms / 1000)} s` : `${number(ms / 60000)} min`;
}

function size(bytes) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const step = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, bytes)) / 10));
  return `${number(bytes / 1024 ** step)} ${units[step]}`;
}

function colour(stats, entry) {
  const stage = stats.stages.findIndex((s) => s.stage === entry);
  return stage >= 0 ? STAGE_COLOURS[stage % STAGE_COLOURS.length] : ENTRY_COLOURS.get(entry) ?? ENTRY_COLOURS.get("other");
}

// Live rates come from the counters of two polls.
const readings = [];

function remember(stats) {
  const now = performance.now();
  readings.push({ at: now, stats });
  while (readings.length > 2 && now - readings[0].at > RATE_WINDOW_MS) readings.shift();
}

// rate is the growth per second of a counter, or NaN while it has only one reading.
function rate(counter) {
  const known = readings.filter(({ stats }) => counter(stats) !== undefined);
  if (known.length < 2) return NaN;
  return Math.max(0, counter(known.at(-1).stats) - counter(known[0].stats)) / (known.at(-1).at - known[0].at) * 1000;
}

// flowRate sums over a stage's workers one by one, because they come and go.
function flowRate(stats, stage, field) {
  const rates = stats.workers.filter((w) => w.stage === stage).map(({ replica }) =>
    rate((then) => then.workers.find((w) => w.stage === stage && w.replica === replica)?.flow?.[field]));
  const known = rates.filter(Number.isFinite);
  return known.length ? known.reduce((a, b) => a + b) : NaN;
}

function drawFigures(stats) {
  const failed = Object.values(stats.failed).reduce((sum, n) => sum + n, 0);
  const latency = (l) => l ? [duration(l.p50_ms), `p90 ${duration(l.p90_ms)} · p99 ${duration(l.p99_ms)}`] : ["–", ""];
  const figures = [
    ["Requests", number(stats.e2e_requests), `${number(failed)} failed`],
    ["Running", number(stats.running), `${number(stats.waiting)} waiting`],
    ["Output tokens/s", number(rate((then) => then.output_tokens)), `${number(stats.completion_tokens)} in all`],
    ["Latency, median", ...latency(stats.latency)],
    ["First token, median", ...latency(stats.ttft)],
  ];
  const { experts, backlog } = stats;
  const gpu = experts?.gpu;
  const add = (...figure) => figures.push(figure);
  const hitRate = (name, hits, misses, detail) => hits + misses > 0 && add(name, percent(hits / (hits + misses)), detail);
  if (experts) hitRate("Expert hits", experts.hits, experts.misses, `${size(experts.bytes_read)} read`);
  if (gpu) hitRate("Hits in VRAM", gpu.vram_hits, gpu.vram_misses,
    `${size(gpu.bytes_copied)} copied in ${duration(gpu.copy_ms)}`);
  if (gpu?.vram_misses) {
    add("Misses on the CPU", percent(gpu.misses_on_cpu / gpu.vram_misses), `${number(gpu.misses_copied)} copied to VRAM`);
  }
  if (stats.vram_bytes) add("VRAM", size(stats.vram_bytes), gpu?.backend ?? "");
  if (backlog?.pending) {
    const seconds = backlog.estimated_finish_s;
    add("Backlog", number(backlog.pending), seconds ? `done in ${duration(seconds * 1000)}` : "");
  }
  show("figures", figures.map(([name, value, detail]) =>
    element("div", "", element("dt", "", name), element("dd", "value", value), element("dd", "quiet", detail))));
}

function stageBox(stats, stage) {
  const workers = stats.workers.filter((w) => w.stage === stage.stage);
  const total = (field) => workers.reduce((sum, w) => sum + (w.flow?.[field] ?? 0), 0);
  // A stage that takes more tokens than it gives, like prefill, is measured by its input.
  const side = stage.num_tokens_in > stage.num_tokens_out && total("tokens_in") > total("tokens_out") ? "in" : "out";
  const [live, unit] = total(`tokens_${side}`) > 0
    ? [flowRate(stats, stage.stage, `tokens_${side}`), `tokens/s ${side}`]
    : [rate((then) => then.stages[stage.stage_id]?.requests), "jobs/s"];
  const workerLine = (w) => note(`${w.replica} · ${w.state ?? `${w.running} running`}`, w.state);
  return styled(element("div", "stage",
    element("h3", "", stage.stage),
    element("p", "value", number(live), element("small", "", ` ${unit}`)),
    meter(stage.busy_share),
    note(`busy ${percent(stage.busy_share)} of its wall time`),
    ...(workers.length ? workers.map(workerLine) : [note("no worker", true)]),
  ), { "--colour": colour(stats, stage.stage) });
}

const sumOf = (records, ...fields) => records.flatMap((r) => fields.map((field) => r[field] ?? 0)).reduce((a, b) => a + b, 0);

function edgeNote(edges, otherwise) {
  const ms = sumOf(edges, "tx_time_ms", "in_flight_time_ms", "rx_decode_time_ms");
  const transports = [...new Set(edges.map((e) => e.transport))].join(", ");
  return note(edges.length ? `${transports} · ${duration(ms / sumOf(edges, "transfers"))} each` : otherwise);
}

function edgeBetween(stats, from, to) {
  const edges = (then) => then.edges.filter((e) => e.from_stage === from.stage_id && e.to_stage === to.stage_id && !e.to_layers);
  // An encoder's workers also send vectors, which go to the caller.
  const bytesPerSecond = from.encoder ? rate((then) => sumOf(edges(then), "size_bytes")) : flowRate(stats, from.stage, "sent_bytes");
  return element("div", "edge",
    element("p", "", Number.isNaN(bytesPerSecond) ? "–" : `${size(bytesPerSecond)}/s`),
    element("div", bytesPerSecond > 0 ? "arrow flowing" : "arrow"),
    edgeNote(edges(stats), from.encoder ? "only for images" : "messages"));
}

// drawPipeline shows the stages in the order of a job's way, which for an encoder is not that of their numbers.
function drawPipeline(stats) {
  const needed = stats.stages.filter((s) => !s.unneeded);
  const stages = [...needed.filter((s) => s.encoder), ...needed.filter((s) => !s.encoder)];
  show("pipeline", stages.flatMap((stage, i) => [...i ? [edgeBetween(stats, stages[i - 1], stage)] : [], stageBox(stats, stage)]));
}

// modelsOf lists the workers' models, first those that the server lists, in its order.
function modelsOf(stats, listed) {
  const held = stats.workers.map((w) => w.model).filter(Boolean);
  return [...new Set([...listed.filter((name) => held.includes(name)), ...held])];
}

// drawModels shows each model's jobs and memory, if there are several.
function drawModels(stats, listed) {
  const names = modelsOf(stats, listed);
  byId("model").textContent = names.join(" · ");
  byId("several").hidden = byId("chosen").hidden = names.length < 2;
  const generates = (name) => stats.workers.some((w) => w.model === name && w.stage !== "encode");
  const choices = names.filter(generates);
  byId("chosen").hidden ||= choices.length === 0;
  show("chosen", choices.map((name) => element("option", "", name)));
  show("models", names.map((name, i) => {
    const sums = stats.models?.find((m) => m.model === name) ?? { requests: 0, failed: 0, completion_tokens: 0 };
    const shares = stats.workers.filter((w) => w.model === name && w.engine?.share).map((w) => w.engine.share);
    return styled(element("div", "stage",
      element("h3", "", name),
      element("p", "value", number(sums.requests), element("small", "", " requests")),
      note(`${number(sums.failed)} failed · ${number(sums.completion_tokens)} tokens out`),
      ...sums.requests ? [note(`${duration(sums.e2e_total_ms / sums.requests)} each`)] : [],
      ...shares.map((share) => note(share.loaded ? `loaded, in ${size(share.bytes)}` : "not loaded")),
    ), { "--colour": STAGE_COLOURS[i % STAGE_COLOURS.length] });
  }));
}

// drawParts shows each range of layers that some worker holds, and the hop from it to the next.
function drawParts(stats) {
  const ranges = [...new Set(stats.workers.map((w) => w.layers).filter(Boolean))].sort((a, b) => parseInt(a) - parseInt(b));
  byId("split").hidden = ranges.length === 0;
  const partsOf = (layers) => (stats.parts ?? []).filter((p) => p.layers === layers);
  const work = (parts) => sumOf(parts, "compute_ms", "expert_wait_ms", "table_wait_ms");
  const allWork = work(ranges.flatMap(partsOf));
  show("parts", ranges.flatMap((layers) => {
    const parts = partsOf(layers);
    const share = allWork ? work(parts) / allWork : 0;
    const workers = new Map(stats.workers.filter((w) => w.layers === layers).map((w) => [w.replica, w.state]));
    const hops = stats.edges.filter((e) => e.from_layers === layers && ranges.includes(e.to_layers));
    const box = element("div", "stage",
      element("h3", "", `layers ${layers}`),
      element("p", "value", allWork ? percent(share) : "–", element("small", "", " of the work")),
      meter(share),
      ...[["compute_ms", "computing"], ["expert_wait_ms", "waiting for experts"], ["table_wait_ms", "waiting for the n-gram table"],
        ["queue_wait_ms", "behind other passes"]]
        .filter(([field]) => sumOf(parts, field) > 0).map(([field, what]) => note(`${duration(sumOf(parts, field))} ${what}`)),
      ...[...workers].map(([replica, state]) => note(state ? `${replica} · ${state}` : replica, state)));
    const hop = element("div", "edge",
      element("p", "", hops.length ? `${size(sumOf(hops, "size_bytes"))} to ${hops[0].to_layers}` : "–"),
      element("div", "arrow"), edgeNote(hops, ""));
    return [styled(box, { "--colour": STAGE_COLOURS[1] }), hop];
  }));
}

function drawRequests(stats) {
  const requests = stats.recent.slice(0, REQUESTS_SHOWN);
  const order = [...new Set(["queue", "retry", "preprocess", ...stats.stages.map((s) => s.stage), ...ENTRY_COLOURS.keys()])];
  const longest = Math.max(...requests.map((r) => r.e2e_total_ms));
  const coloured = (node, entry) => styled(node, { "--colour": colour(stats, entry) });
  const row = (request) => {
    const bar = styled(element("div", "bar"), { width: `${100 * request.e2e_total_ms / longest}%` });
    for (const entry of order.filter((name) => request.ledger_ms[name] > 0)) {
      const ms = request.ledger_ms[entry];
      const slice = styled(coloured(element("div", ""), entry), { width: `${100 * ms / request.e2e_total_ms}%` });
      slice.title = `${entry}: ${duration(ms)}`;
      bar.append(slice);
    }
    const name = element("span", "", request.id);
    name.title = `${[request.id, request.model].filter(Boolean).join(" on ")}: ${request.prompt_tokens} tokens in, ${request.completion_tokens} out`;
    return element("div", "request", name, bar, element("span", "time", duration(request.e2e_total_ms)),
      element("span", request.error ? "bad" : "quiet", request.error ?? request.bottleneck ?? ""));
  };
  const visible = (entry) => requests.some((r) => r.ledger_ms[entry] > 0.002 * longest);
  show("legend", order.filter(visible).map((entry) => coloured(element("span", "", entry), entry)));
  show("requests", requests.length ? requests.map(row) : [note("No request has ended yet.")]);
}

function drawAdvice(stats) {
  // Commands and flags are at the odd places of the split.
  const withCode = (line) => line.split(/(`[^`]+`|--[a-z-]+(?: \d[\w-]+)?)/)
    .map((text, i) => i % 2 ? element("code", "", text.replaceAll("`", "")) : text);
  const items = stats.advice.map((line) => element("li", "", ...withCode(line)));
  show("advice", items.length ? items : [element("li", "quiet", "Advice comes with the first result.")]);
}

function drawExperts(stats) {
  // One map cannot show two models. It is of the one that is chosen for a prompt, if that has experts.
  const holders = stats.workers.filter((w) => w.engine?.expert_cache?.heat?.length);
  const model = (holders.find((w) => w.model === byId("chosen").value) ?? holders[0])?.model;
  const caches = holders.filter((w) => w.model === model).map((w) => w.engine.expert_cache);
  byId("heated").textContent = byId("chosen").hidden ? "" : `of ${model}`;
  byId("experts").hidden = caches.length === 0;
  if (caches.length === 0) return;
  const heat = caches[0].heat.map((row, layer) =>
    (row ?? []).map((_, expert) => caches.reduce((sum, cache) => sum + (cache.heat[layer]?.[expert] ?? 0), 0)));
  const hottest = heat.flat().reduce((a, b) => Math.max(a, b), 1);

  const canvas = byId("heat");
  canvas.width = canvas.clientWidth * devicePixelRatio;
  const width = canvas.width / Math.max(1, ...heat.map((row) => row.length));
  const height = Math.round(Math.min(16, Math.max(3, 170 / heat.length)) * devicePixelRatio);
  const gap = width > 6 && height > 6 ? 1 : 0;
  canvas.height = height * heat.length;
  const context = canvas.getContext("2d");
  context.fillStyle = ENTRY_COLOURS.get("expert_wait");
  heat.forEach((row, layer) => row.forEach((uses, expert) => {
    const [left, right] = [Math.round(expert * width), Math.round((expert + 1) * width)];
    context.globalAlpha = 0.05 + 0.95 * uses / hottest;
    context.fillRect(left, layer * height, right - left - gap, height - gap);
  }));
  const usage = (tier) => `${size(tier.used_bytes)} of ${size(tier.capacity_bytes)}`;
  byId("cache").textContent = caches.map((cache) =>
    `Cache: ${usage(cache)} in use, for ${size(cache.model_bytes)} of experts.` +
    (cache.vram ? ` VRAM (${cache.vram.backend}): ${usage(cache.vram)}.` : "")).join(" ");
}

// The token lasts as long as the tab.
function fetchAPI(path, options = {}) {
  const token = sessionStorage.getItem("token");
  return fetch(path, { ...options, headers: token ? { Authorization: `Bearer ${token}` } : {} });
}

function setStatus(text, serving) {
  byId("status").textContent = text;
  byId("status").className = serving ? "serving" : "";
}

async function refresh() {
  let health, response, stats, listed;
  try {
    const signal = AbortSignal.timeout(10000);
    const get = (path) => fetchAPI(path, { signal }).then((r) => r.json());
    [health, response] = await Promise.all([get("health"), fetchAPI("v1/stats", { signal })]);
    stats = await response.json();
    if (response.ok && modelsOf(stats, []).length > 1) listed = (await get("v1/models")).data;
  } catch {
    setStatus("no answer from the server", false);
    return;
  }
  const serving = health.maintenance === "serving";
  const status = health.status === "ok" ? "not serving" : health.status;
  setStatus(serving ? "serving" : [status, health.message].filter(Boolean).join(": "), serving);
  byId("login").hidden = response.status !== 401;
  if (!response.ok) return;
  remember(stats);
  drawModels(stats, (listed ?? []).map((model) => model.id));
  for (const draw of [drawFigures, drawPipeline, drawParts, drawRequests, drawAdvice, drawExperts]) draw(stats);
}

async function* jsonLines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ;) {
    const { value, done } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    yield* lines.map((line) => JSON.parse(line));
  }
}

// runJob streams the answer into the page, and returns a line on how it ended.
async function runJob(prompt, signal) {
  const model = byId("chosen").hidden ? undefined : byId("chosen").value;
  const body = JSON.stringify({ model, prompt, stream: true, max_tokens: 512 });
  const response = await fetchAPI("v1/jobs", { method: "POST", signal, body });
  for await (const event of jsonLines(response.body)) {
    if (event.error) return `${event.error.code}: ${event.error.message}`;
    if (event.type === "delta") byId("answer").append(event.text ?? "");
    if (event.type === "result") {
      byId("answer").textContent = event.text ?? byId("answer").textContent;
      const { usage, stats } = event;
      return `${usage?.completion_tokens ?? 0} tokens in ${duration(stats.e2e.e2e_total_ms)}, mostly ${stats.bottleneck}`;
    }
  }
  return "The answer was cut off.";
}

let running = null;

byId("try").addEventListener("submit", async (event) => {
  event.preventDefault();
  if (running) return running.abort();
  running = new AbortController();
  byId("run").textContent = "Stop";
  byId("answer").textContent = byId("outcome").textContent = "";
  byId("answer").hidden = false;
  byId("outcome").textContent = await runJob(byId("prompt").value, running.signal)
    .catch((error) => running.signal.aborted ? "Stopped." : `No answer: ${error.message}`);
  byId("run").textContent = "Run";
  running = null;
});

byId("prompt").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.shiftKey && !event.isComposing) {
    event.preventDefault();
    if (!running) byId("try").requestSubmit();
  }
});

byId("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value.trim());
  byId("token").value = "";
});

async function poll() {
  try {
    if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

poll();
