#!/usr/bin/env python3
"""Runs Sluice, llama.cpp and ik_llama.cpp in turn on the same GGUF files, and prints the ratios.

    bench/compare.py --sluice ./sluice --llama LLAMA/bin --ik IK/build/bin granite-q8_0.gguf

Either peer may be left out. This measures only decode of 32 tokens and prefill of 256, and then compares perplexity:

    bench/compare.py --sluice ./sluice --llama LLAMA/bin --work decode prefill --tokens 32 --prompt 256 *.gguf
    bench/compare.py --sluice ./sluice --llama LLAMA/bin --perplexity text.txt --windows 8 *.gguf

With --cap it measures under memory limits instead. The command gets {mib} filled in, and must start what
follows it with that much memory, page cache included:

    bench/compare.py ... --cap 'systemd-run --user --scope -q -p MemoryMax={mib}M'

ik_llama.cpp's llama-batched-bench gives every sequence token 0, so that all choose the same experts. For a
fair figure, change it to draw random tokens as llama.cpp's does.

Figures are tokens per second, as medians over rounds in which the engines take turns. None speculates: see speculate.py.
"""

import argparse
import glob
import json
import os
import re
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path


@dataclass(frozen=True)
class Work:
    prompt: int
    answer: int  # 0 measures the prefill
    concurrency: int = 1


def workloads(prompt: int, tokens: int, depth: int) -> dict[str, Work]:
    return {
        "decode": Work(16, tokens),
        "prefill": Work(prompt, 0),
        "streams": Work(16, tokens, 8),
        "long": Work(depth, tokens),
    }


@dataclass(frozen=True)
class Text:
    path: Path
    window: int
    windows: int


CAPPED_PROMPTS = [
    "Why is the sky blue? Explain it at length.",
    "Write a Python function that merges two sorted lists, and explain it.",
    "Erzähle eine lange Geschichte über einen Leuchtturm.",
    "Compare the economic policies of Rome and Carthage.",
]

READ_SPEED = "memory, in GB/s"

Measure = Callable[[int], float]  # takes the round's number


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    with tempfile.TemporaryDirectory() as folder:  # ik_llama.cpp leaves logs where it runs
        done = subprocess.run(words, cwd=folder, input="", capture_output=True, text=True, errors="replace", check=False)
    if done.returncode != 0:
        sys.exit(f"{shlex.join(words)} ended with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done


def evict(model: Path) -> None:
    """Pages that are cached already would not count against a limit."""
    for path in model.parent.glob(re.sub(r"-\d{5}(?=-of-\d{5}\.gguf$)", "-*", glob.escape(model.name))):  # all shards
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def preload(model: Path) -> None:
    """llama.cpp leaves a table of n-grams to the page cache, and would be timed while it reads that from the disk."""
    with model.open("rb") as file, Path(os.devnull).open("wb") as sink:
        shutil.copyfileobj(file, sink, 1 << 20)


@dataclass(frozen=True)
class Sluice:
    binary: Path
    flags: list[str]
    warmups: int  # runs that are not counted; a large model is still being read after the first

    def in_memory(self, model: Path, work: Work, turn: int) -> float:
        sizes = ["-p", work.prompt, "-n", max(1, work.answer), "-c", ",".join([str(work.concurrency)] * (self.warmups + 1))]
        out = run(self.binary, "bench", "--model", model, *self.flags, *sizes, "-r", 1, "--seed", turn, "--json")
        row = json.loads(out.stdout.splitlines()[-1])
        if row.get("expert_hit_rate", 1) < 1:
            print(f"  Sluice missed experts (hit rate {row['expert_hit_rate']:.3f}): raise --warmups, or its memory", flush=True)
        return float(row["decode_tokens_per_s" if work.answer else "prefill_tokens_per_s"])

    def perplexity(self, model: Path, text: Text) -> float:
        sizes = ["--window", text.window, "--windows", text.windows]
        out = run(self.binary, "perplexity", text.path, "--model", model, *self.flags, *sizes, "--json")
        return float(json.loads(out.stdout)["perplexity"])

    def capped(self, model: Path, cap: list[str], tokens: int, turn: int) -> float:
        evict(model)
        job = ["--temperature", 0, "--max-tokens", tokens, "--ignore-eos", CAPPED_PROMPTS[turn % len(CAPPED_PROMPTS)]]
        out = run(*cap, self.binary, "run", "--model", model, *self.flags, "--expert-profile", "off", "--json", *job)
        times = json.loads(out.stdout)["stats"]["e2e"]
        return float(1000 * (tokens - 1) / (times["e2e_total_ms"] - times["ttft_ms"]))


@dataclass(frozen=True)
class Peer:
    folder: Path
    threads: int
    is_ik: bool
    repack: bool = False  # ik_llama.cpp's -rtr

    def in_memory(self, model: Path, work: Work, _turn: int) -> float:
        preload(model)
        common: list[object] = ["-m", model, "-t", self.threads]
        if work.concurrency > 1:
            sizes = ["-c", 2048, "-npp", work.prompt, "-ntg", work.answer, "-npl", work.concurrency]
            out = run(self.folder / "llama-batched-bench", *common, *sizes, *(["-rtr"] if self.repack else []))
            last_row = re.findall(r"^\|\s+\d.*", out.stdout + out.stderr, re.MULTILINE)[-1]
            return float(last_row.split("|")[8])
        if not work.answer:
            sizes = ["-p", work.prompt, "-n", 0]
        elif self.is_ik:
            sizes = ["-p", 0, "-n", 0, "-gp", f"{work.prompt},{work.answer}"]
        else:
            sizes = ["-p", 0, "-n", work.answer, "-d", work.prompt]
        out = run(self.folder / "llama-bench", *common, *sizes, *(["-rtr", 1] if self.repack else []), "-r", 1, "-o", "json")
        return float(re.findall(r'"avg_ts": ([\d.]+)', out.stdout)[-1])

    def perplexity(self, model: Path, text: Text) -> float:
        sizes = ["-c", text.window, "-b", text.window, "--chunks", text.windows]
        # The text is scored as it is, and not with its backslashes read as escapes.
        out = run(self.folder / "llama-perplexity", "-m", model, "-t", self.threads, "-f", text.path, "--no-escape", *sizes)
        return float(re.findall(r"Final estimate.*= ([\d.]+) \+/-", out.stdout + out.stderr)[-1])

    def capped(self, model: Path, cap: list[str], tokens: int, turn: int) -> float:
        evict(model)
        program = ["llama-cli"] if self.is_ik else ["llama-completion", "--no-repack", "-st"]
        sizes = ["-t", self.threads, "-c", 1024, "-b", 256, "-n", tokens, "--no-warmup", "--temp", 0, "--ignore-eos"]
        prompt = CAPPED_PROMPTS[turn % len(CAPPED_PROMPTS)]
        out = run(*cap, self.folder / program[0], *program[1:], "-m", model, *sizes, "-p", prompt)
        return float(re.findall(r"(?<!prompt) eval time.*?([\d.]+) tokens per second", out.stdout + out.stderr)[-1])


def compare(title: str, engines: dict[str, Measure], rounds: int, baseline: str = "") -> None:
    """Prints each speed as a multiple of the baseline's, or without one Sluice's as a multiple of each."""
    speeds: dict[str, list[float]] = defaultdict(list)
    for turn in range(rounds):
        for name, measure in engines.items():
            speeds[name].append(measure(turn))
    print(title)
    for name, figures in speeds.items():
        median = statistics.median(figures)
        if baseline:
            ratio = f"{median / statistics.median(speeds[baseline]):.2f}x"
        else:
            ratio = "" if name in ("sluice", READ_SPEED) else f"sluice is {statistics.median(speeds['sluice']) / median:.2f}x"
        print(f"  {name:26} {median:8.1f}  ({min(figures):.1f} to {max(figures):.1f})  {ratio}", flush=True)


def compare_perplexity(model: Path, engines: dict[str, Sluice | Peer], text: Text) -> None:
    print(f"{model.name}: perplexity")
    figures: dict[str, float] = {}
    for name, engine in engines.items():
        figures[name] = engine.perplexity(model, text)
        gap = "" if name == "sluice" else f"sluice differs by {figures['sluice'] / figures[name] - 1:+.2%}"
        print(f"  {name:22} {figures[name]:12.4f}  {gap}", flush=True)


def absolute(path: str) -> Path:
    return Path(path).absolute()  # not resolved: a shard's link has the name that finds the others


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("models", type=absolute, nargs="+", metavar="GGUF")
    parser.add_argument("--sluice", type=absolute, required=True, help="the binary")
    parser.add_argument("--llama", type=absolute, help="the folder of llama.cpp's programs")
    parser.add_argument("--ik", type=absolute, help="the folder of ik_llama.cpp's programs")
    parser.add_argument("--rtr", type=int, nargs="+", choices=[0, 1], default=[0, 1], help="ik_llama.cpp's settings to try")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--warmups", type=int, default=0, help="Sluice's runs before the counted one, to fill its expert cache")
    parser.add_argument("--work", nargs="+", choices=workloads(0, 0, 0), default=list(workloads(0, 0, 0)))
    parser.add_argument("--prompt", type=int, default=512, help="tokens of the prefill")
    parser.add_argument("--depth", type=int, default=4096, help="tokens before the decode of --work long")
    parser.add_argument("--tokens", type=int, help="to generate (default: 128, or 96 under a limit)")
    parser.add_argument("--perplexity", type=absolute, metavar="TEXT", help="compare perplexity on this file, and not speed")
    parser.add_argument("--window", type=int, default=512, help="tokens that are scored together")
    parser.add_argument("--windows", type=int, default=8, help="to score")
    parser.add_argument("--flags", default="", help="more flags for Sluice, as in --flags='--isa avx2'")
    parser.add_argument("--kv-q8", action="store_true", help="also run Sluice with --kv-type q8_0")
    parser.add_argument("--read-speed", type=absolute, help="a build of bench/readspeed, to run in each round of decode")
    parser.add_argument("--pack", type=absolute, help="also run Sluice with this pack of the one model")
    parser.add_argument("--cap", help="the command that limits memory")
    parser.add_argument("--caps", type=int, nargs="+", default=[512, 768, 1024], metavar="MIB")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    flags = ["--threads", str(args.threads), "--speculate", "off", *shlex.split(args.flags)]
    engines: dict[str, Sluice | Peer] = {"sluice": Sluice(args.sluice, [*flags, "--pack", "off"], args.warmups)}
    if args.pack:
        engines["sluice with a pack"] = Sluice(args.sluice, [*flags, "--pack", str(args.pack)], args.warmups)
    if args.kv_q8:
        engines["sluice, q8_0 KV"] = Sluice(args.sluice, [*flags, "--pack", "off", "--kv-type", "q8_0"], args.warmups)
    if args.llama:
        engines["llama.cpp"] = Peer(args.llama, args.threads, is_ik=False)
    if args.ik:
        for rtr in [0] if args.cap or args.perplexity else args.rtr:  # repacking needs the whole model in memory
            engines[f"ik_llama.cpp -rtr {rtr}"] = Peer(args.ik, args.threads, is_ik=True, repack=bool(rtr))

    tokens = args.tokens or (96 if args.cap else 128)
    for model in args.models:
        if args.perplexity:
            compare_perplexity(model, engines, Text(args.perplexity, args.window, args.windows))
            continue
        for case in args.caps if args.cap else args.work:
            if args.cap:
                cap = [word.format(mib=case) for word in shlex.split(args.cap)]
                measures: dict[str, Measure] = {name: partial(e.capped, model, cap, tokens) for name, e in engines.items()}
            else:
                work = workloads(args.prompt, tokens, args.depth)[case]
                measures = {name: partial(e.in_memory, model, work) for name, e in engines.items()}
            if args.read_speed and case == "decode":
                measures[READ_SPEED] = lambda _: float(run(args.read_speed, "-threads", args.threads).stdout)
            compare(f"{model.name}: " + (f"decode in {case} MiB" if args.cap else case), measures, args.rounds)


if __name__ == "__main__":
    main()
