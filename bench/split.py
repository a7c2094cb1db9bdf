#!/usr/bin/env python3
"""Compares a model in parts on this host, one thread each, with one worker that has one thread.

    bench/split.py --sluice ./sluice granite-q8_0.gguf

Figures are tokens per second, as medians over rounds in which the two take turns. Each part needs a core.
Concurrent jobs also run on as many workers of the whole model as there are parts. Those do the parts' work and never wait
for each other, so they show what this host allows.

With --cap it measures instead what the parts read from disk once they are warm, as Linux counts it. The command gets
{mib} filled in, and must start what follows it with that much memory, page cache included:

    bench/split.py ... --cap 'systemd-run --user --scope -q -p MemoryMax={mib}M'
"""

import argparse
import json
import os
import re
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any

from compare import Measure, Work, absolute, compare, evict, run

WORK = {
    "one stream": Work(16, 128),
    "8 streams": Work(16, 128, 8),
    "long prefill": Work(2048, 0),
}
START_SECONDS = 300
WHOLE = ["--stage", "prefill,decode,postprocess"]


class Pipeline:
    """An orchestrator, and a worker for each list of flags. The processes end with the stack."""

    def __init__(self, stack: ExitStack, args: argparse.Namespace, workers: list[list[str]], cap: list[str]) -> None:
        self.stack, self.sluice, self.model = stack, args.sluice, args.model
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        self.logs: dict[subprocess.Popen[bytes], Path] = {}

        ports = ["--listen", "127.0.0.1:0", "--nats-listen", "127.0.0.1:0"]
        log = self.start(self.sluice, "orchestrator", *ports, "--data-dir", self.folder, "--log-stats", "off")
        self.wait_until(lambda: '"ready"' in log.read_text())
        listening = next(json.loads(line) for line in log.read_text().splitlines() if '"listening"' in line)
        self.nats, self.http = listening["nats"], listening["http"]

        worker = [*cap, self.sluice, "worker", "--nats", self.nats, "--model", self.model, "--threads", 1]
        for flags in workers:
            self.start(*worker, *flags, *shlex.split(args.flags))
        self.wait_until(lambda: all('"ready"' in log.read_text() for log in self.logs.values()))
        self.wait_until(lambda: self.get("/health").get("maintenance") == "serving")

    def start(self, *command: object) -> Path:
        log = self.folder / f"{len(self.logs)}.log"
        with log.open("wb") as file:
            process = subprocess.Popen([*map(str, command), "--log-format", "json"], stderr=file, process_group=0)
        self.logs[process] = log
        self.stack.callback(stop, process)
        return log

    def wait_until(self, reached: Callable[[], bool]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not reached():
            if time.monotonic() > deadline or any(process.poll() is not None for process in self.logs):
                sys.exit("the pipeline did not start:\n" + "".join(log.read_text()[-2000:] for log in self.logs.values()))
            time.sleep(0.2)

    def get(self, path: str) -> dict[str, Any]:
        with urllib.request.urlopen(self.http + path) as answer:
            return dict(json.load(answer))

    def speed(self, work: Work, seed: int) -> float:
        sizes = ["-p", work.prompt, "-n", max(1, work.answer), "-c", work.concurrency]
        out = run(self.sluice, "bench", "--nats", self.nats, "--model", self.model, *sizes, "-r", 1, "--seed", seed, "--json")
        return float(json.loads(out.stdout)["decode_tokens_per_s" if work.answer else "prefill_tokens_per_s"])

    def bytes_read(self) -> dict[str, int]:
        """By each part's layers. A worker's default name ends in its process id."""
        processes = {w["layers"]: w["replica"].rpartition("-")[2] for w in self.get("/v1/stats")["workers"] if "layers" in w}
        counts = {layers: Path(f"/proc/{process}/io").read_text() for layers, process in processes.items()}
        return {layers: int(re.findall(r"^read_bytes: (\d+)", text, re.MULTILINE)[0]) for layers, text in counts.items()}


def stop(process: subprocess.Popen[bytes]) -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGTERM)  # its own group, with the worker under a capping command
    process.wait()


def in_parts(parts: int) -> list[list[str]]:
    return [["--layers", f"{part + 1}/{parts}"] for part in range(parts)]


def compare_speeds(stack: ExitStack, args: argparse.Namespace) -> None:
    replicas = f"{args.parts} workers"
    setups = {"one worker": [WHOLE], f"{args.parts} parts": in_parts(args.parts), replicas: [WHOLE] * args.parts}
    pipelines = {name: Pipeline(stack, args, flags, []) for name, flags in setups.items()}
    for case in args.work:
        names = [name for name in pipelines if name != replicas or WORK[case].concurrency > 1]
        measures: dict[str, Measure] = {name: partial(pipelines[name].speed, WORK[case]) for name in names}
        compare(f"{args.model.name}: {case}", measures, args.rounds, baseline="one worker")


def count_reads(stack: ExitStack, args: argparse.Namespace) -> None:
    evict(args.model)
    pipeline = Pipeline(stack, args, in_parts(args.parts), [word.format(mib=args.mib) for word in shlex.split(args.cap)])
    pipeline.speed(Work(512, 32, 4), args.rounds)
    warm = pipeline.bytes_read()
    speeds = [pipeline.speed(WORK["one stream"], turn) for turn in range(args.rounds)]
    print(f"{args.model.name}: {args.parts} parts in {args.mib} MiB each, {statistics.median(speeds):.1f} tokens per second")
    for layers, total in pipeline.bytes_read().items():
        print(f"  layers {layers:8} read {warm[layers]:13,} bytes until warm, and {total - warm[layers]:,} since")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=absolute, metavar="GGUF")
    parser.add_argument("--sluice", type=absolute, required=True, help="the binary")
    parser.add_argument("--parts", type=int, choices=range(2, 17), default=2, metavar="N")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--work", nargs="+", choices=WORK, default=list(WORK))
    parser.add_argument("--flags", default="", help="more flags for every worker, as in --flags='--transfer nats'")
    parser.add_argument("--cap", help="the command that limits memory")
    parser.add_argument("--mib", type=int, default=900, help="the limit of each part")
    args = parser.parse_args()
    with ExitStack() as stack:
        (count_reads if args.cap else compare_speeds)(stack, args)


if __name__ == "__main__":
    main()
