#!/usr/bin/env python3
"""Times a batch of short jobs in memory and under memory limits, beside llama.cpp's batched bench.

    bench/batch.py --sluice ./sluice --llama LLAMA/bin --cap 'systemd-run --user --scope -q -p MemoryMax={mib}M' granite-q8_0.gguf

The --cap command gets {mib} filled in, and must start what follows it with that much memory, page cache included. Those runs
start with the model out of the page cache. A limit of 0 in --caps is none. For a generated model, add --random.

Sluice gets no flags about memory or batches. `run` is the whole of `sluice run --jobs`, and `queue` is `sluice submit --queue`
against a `sluice serve` that has just started under the limit. llama.cpp allocates all KV at its start, so it runs one wave of
--streams jobs, and under a limit for only --steps of the answer's tokens. Its own two timings are scaled up to the whole batch.

Times are medians over rounds in which all cases take turns. Bytes are those that the kernel read from disk for the processes.
"""

import argparse
import hashlib
import json
import random
import resource
import shlex
import socket
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from compare import absolute, evict, run

PROMPT_TOKENS = 50
ANSWER_TOKENS = 32

THINGS = ["kettle", "bicycle", "novel", "laptop", "jacket", "blender", "tent", "camera", "sofa", "printer", "guitar", "lamp"]
OPINIONS = [
    "broke after two days",
    "works better than I had hoped",
    "arrived three weeks late",
    "is too loud for a small flat",
    "has survived three moves",
    "smells of burnt plastic",
    "cost half as much as my last one",
]
AFTERTHOUGHTS = [
    "Nobody answered my letters about it.",
    "My father now wants one too.",
    "The seller was kind and quick.",
    "I could not understand the manual.",
    "I use it every single day.",
]


@dataclass(frozen=True)
class Outcome:
    seconds: float = 0
    bytes_read: int = 0
    tokens: str = ""  # a digest of all answers
    note: str = ""  # for the report; why there is no time, if there is none


def write_jobs(path: Path, count: int, is_random: bool) -> None:
    draw = random.Random(1)
    with path.open("w") as file:
        for number in range(count):
            job: dict[str, object] = {"id": str(number), "max_tokens": ANSWER_TOKENS, "ignore_eos": True, "temperature": 0}
            if is_random:
                job["prompt"] = [draw.randrange(1000, 30000) for _ in range(PROMPT_TOKENS)]
            else:
                review = f"Review {number}: The {draw.choice(THINGS)} {draw.choice(OPINIONS)}. {draw.choice(AFTERTHOUGHTS)}"
                task = "Say whether this review of a product is positive, and why."
                job["messages"] = [{"role": "system", "content": task}, {"role": "user", "content": review}]
            print(json.dumps(job), file=file)


def bytes_read() -> int:
    """Counts all the child processes that have ended."""
    return 512 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_inblock


def prepare(model: Path, cap: list[str]) -> None:
    if cap:
        evict(model)
        return
    with model.open("rb") as file:
        while file.read(1 << 24):
            pass


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def await_health(server: subprocess.Popen[bytes], address: str, log: Path) -> None:
    while server.poll() is None:
        try:
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/health", timeout=5).close()
        except OSError:
            time.sleep(0.1)
        else:
            return
    sys.exit(f"the server ended with status {server.returncode}:\n{log.read_text()[-2000:]}")


def summarize(lines: str, seconds: float, read: int) -> Outcome:
    results = [json.loads(line) for line in lines.splitlines()]
    digest = hashlib.sha256(json.dumps([result["tokens"] for result in results]).encode()).hexdigest()[:8]
    prompt = statistics.mean(result["usage"]["prompt_tokens"] for result in results)
    most = max(stage.get("batch_size", 0) for result in results for stage in result["stats"]["stages"])
    return Outcome(seconds, read, digest, f"prompts of {prompt:.0f} tokens, up to {most} jobs in a pass")


@dataclass(frozen=True)
class Sluice:
    binary: Path
    model: Path
    jobs: Path
    threads: int

    def flags(self) -> list[str]:
        """Nothing that earlier runs have left is used."""
        return ["--model", str(self.model), "--threads", str(self.threads), "--pack", "off", "--expert-profile", "off"]

    def run(self, cap: list[str]) -> Outcome:
        start, before = time.monotonic(), bytes_read()
        out = run(*cap, self.binary, "run", *self.flags(), "--jobs", self.jobs)
        return summarize(out.stdout, time.monotonic() - start, bytes_read() - before)

    def queue(self, cap: list[str]) -> Outcome:
        http, nats, before = free_address(), free_address(), bytes_read()
        with tempfile.TemporaryDirectory() as folder:
            log = Path(folder, "log")
            serve = [*cap, str(self.binary), "serve", *self.flags(), "--listen", http, "--nats-listen", nats]
            with (
                log.open("w") as output,
                subprocess.Popen([*serve, "--data-dir", folder], stdout=output, stderr=output) as server,
            ):
                try:
                    await_health(server, http, log)
                    start = time.monotonic()
                    out = run(self.binary, "submit", "--queue", "--nats", f"nats://{nats}", "--jobs", self.jobs)
                    seconds = time.monotonic() - start
                finally:
                    server.terminate()
        return summarize(out.stdout, seconds, bytes_read() - before)


@dataclass(frozen=True)
class Llama:
    folder: Path
    model: Path
    threads: int
    jobs: int
    streams: int
    steps: int
    limit_s: int

    def run(self, cap: list[str]) -> Outcome:
        steps = self.steps if cap else ANSWER_TOKENS - 1  # the prompt gives the first token
        positions = self.streams * (PROMPT_TOKENS + ANSWER_TOKENS)
        sizes = ["-npl", self.streams, "-npp", PROMPT_TOKENS, "-ntg", steps, "-c", positions]
        flags = ["-m", self.model, "-t", self.threads, "--kv-unified", "--output-format", "jsonl", *sizes]
        if cap:  # repacking needs the whole model in memory
            flags.append("--no-repack")
        command = [*cap, "timeout", self.limit_s, self.folder / "llama-batched-bench", *flags]
        before = bytes_read()
        done = subprocess.run([str(word) for word in command], capture_output=True, text=True, errors="replace", check=False)
        read = bytes_read() - before
        if done.returncode == 124:
            return Outcome(note=f"one wave did not end in {self.limit_s} s, in which it read {read / 1e9:.0f} GB")
        if done.returncode != 0:
            return Outcome(note=f"ended with status {done.returncode}: {done.stderr.strip()[-100:]!r}")
        row = json.loads(next(line for line in (done.stdout + done.stderr).splitlines() if '"t_tg"' in line))
        wave = row["t_pp"] + row["t_tg"] * (ANSWER_TOKENS - 1) / steps
        measured = f"{self.streams} prompts in {row['t_pp']:.1f} s and {steps} steps in {row['t_tg']:.1f} s"
        return Outcome(wave * self.jobs / self.streams, note=f"scaled from {measured}, which read {read / 1e9:.0f} GB")


def report(outcomes: dict[tuple[str, int], list[Outcome]]) -> None:
    times = {case: [outcome.seconds for outcome in rounds if outcome.seconds] for case, rounds in outcomes.items()}
    for (name, mib), rounds in outcomes.items():
        columns = [f"{name:10}", f"{mib:5} MiB" if mib else "in memory"]
        if own := times[name, mib]:
            columns.append(f"{statistics.median(own):7.1f} s ({min(own):.1f} to {max(own):.1f})")
            if mib and (in_memory := times.get((name, 0))):
                columns.append(f"{statistics.median(in_memory) / statistics.median(own):.0%} of its speed in memory")
        if rounds[-1].tokens:
            columns.append(f"read {statistics.median(outcome.bytes_read for outcome in rounds) / 1e9:.1f} GB")
        print("  ".join([*columns, rounds[-1].note]))
    digests = {outcome.tokens for rounds in outcomes.values() for outcome in rounds if outcome.tokens}
    if len(digests) > 1:
        sys.exit(f"Sluice's tokens differ between runs: {sorted(digests)}")
    for digest in digests:
        print(f"Sluice's tokens are the same in all runs: {digest}")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=absolute, metavar="GGUF")
    parser.add_argument("--sluice", type=absolute, help="the binary")
    parser.add_argument("--llama", type=absolute, help="the folder of llama.cpp's programs")
    parser.add_argument("--cap", required=True, help="the command that limits memory")
    parser.add_argument("--caps", type=int, nargs="+", default=[0, 768, 512], metavar="MIB")
    parser.add_argument(
        "--ways", nargs="+", choices=["run", "queue"], default=["run", "queue"], help="in which Sluice gets the jobs"
    )
    parser.add_argument("--jobs", type=int, default=128)
    parser.add_argument("--random", action="store_true", help="prompts of random tokens, and not chats")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--streams", type=int, default=32, help="jobs that llama.cpp runs together")
    parser.add_argument("--steps", type=int, default=ANSWER_TOKENS - 1, help="decode steps of llama.cpp under a limit")
    parser.add_argument("--limit", type=int, default=600, metavar="SECONDS", help="for one run of llama.cpp")
    args = parser.parse_args()
    if not args.sluice and not args.llama:
        parser.error("give --sluice, --llama or both")
    return args


def main() -> None:
    args = parse_arguments()
    with tempfile.TemporaryDirectory() as folder:
        jobs = Path(folder, "jobs.jsonl")
        write_jobs(jobs, args.jobs, args.random)
        ways: dict[str, Callable[[list[str]], Outcome]] = {}
        if args.sluice:
            sluice = Sluice(args.sluice, args.model, jobs, args.threads)
            ways |= {way: {"run": sluice.run, "queue": sluice.queue}[way] for way in args.ways}
        if args.llama:
            ways["llama.cpp"] = Llama(args.llama, args.model, args.threads, args.jobs, args.streams, args.steps, args.limit).run
        outcomes: dict[tuple[str, int], list[Outcome]] = defaultdict(list)
        for turn in range(args.rounds):
            for name, measure in ways.items():
                for mib in args.caps:
                    cap = [word.format(mib=mib) for word in shlex.split(args.cap)] if mib else []
                    prepare(args.model, cap)
                    outcomes[name, mib].append(measure(cap))
                    print(f"round {turn + 1}, {name}, {mib} MiB: {outcomes[name, mib][-1]}", file=sys.stderr, flush=True)
    print(f"{args.model.name}: {args.jobs} jobs with answers of {ANSWER_TOKENS} tokens")
    report(outcomes)


if __name__ == "__main__":
    main()
