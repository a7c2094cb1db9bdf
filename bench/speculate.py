#!/usr/bin/env python3
"""Measures what speculation gains: Sluice with --speculate auto against off, and against the peers' n-gram speculation.

    bench/speculate.py --sluice ./sluice --llama LLAMA/bin --ik IK/build/bin granite-q4_k_m.gguf
    bench/speculate.py --sluice ./sluice --cap 'systemd-run --user --scope -q -p MemoryMax=768M' --work prose granite-q8_0.gguf

Each measurement starts a new server, so that none remembers an earlier answer, and times it with `sluice bench --url`. The script
fails if Sluice's answers with and without speculation differ. Figures are tokens per second of decode, as medians over rounds in
which the servers take turns.
"""

import argparse
import json
import shlex
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from compare import CAPPED_PROMPTS, Measure, absolute, compare, evict, run


@dataclass(frozen=True)
class Work:
    prompts: list[str]  # rounds take them in turn
    tokens: int
    temperature: float
    streams: int = 1


def workloads() -> dict[str, Work]:
    source = Path(run("go", "env", "GOROOT").stdout.strip(), "src/container/ring/ring.go").read_text()
    source = source[source.index("package ring") : source.index("// Link connects")]
    rewrite = f"Rewrite this Go file with the method Next renamed to Forward. Reply with the whole file.\n\n```go\n{source}```"
    return {
        "rewrite": Work([rewrite], 384, 0),
        "prose": Work(CAPPED_PROMPTS, 128, 0.7),
        "streams": Work(CAPPED_PROMPTS, 64, 0.7, streams=8),
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def await_model(url: str, server: subprocess.Popen[bytes]) -> None:
    while server.poll() is None:
        try:
            for route in ["/health", "/v1/models"]:  # each is open in some server while the model loads
                urllib.request.urlopen(url + route).close()
            return
        except OSError:
            time.sleep(0.1)
    sys.exit(f"{server.args!r} ended with status {server.returncode}")


@dataclass(frozen=True)
class Bench:
    sluice: Path
    answers: defaultdict[tuple[int, int, int], set[str]]  # Sluice's output hashes, by work and round

    def measure(self, command: list[object], work: Work, turn: int) -> float:
        """The command's words get {port} and {other_port} filled in."""
        port, is_sluice = free_port(), self.sluice in command
        words = [str(word).format(port=port, other_port=free_port()) for word in command]
        with tempfile.TemporaryDirectory() as folder:
            jobs = Path(folder, "jobs.jsonl")
            with jobs.open("w") as file:
                for stream in range(work.streams):
                    message = {"role": "user", "content": work.prompts[(turn + stream) % len(work.prompts)]}
                    print(json.dumps({"messages": [message], "temperature": work.temperature, "seed": turn + stream}), file=file)
            server = subprocess.Popen(words, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
            try:
                url = f"http://127.0.0.1:{port}"
                await_model(url, server)
                sizes = ["-n", work.tokens, "-c", work.streams, "-r", 1, "--warmup=false"]
                row = json.loads(run(self.sluice, "bench", "--url", url, "--prompts", jobs, *sizes, "--json").stdout)
            finally:
                server.terminate()
                server.wait()
        if is_sluice:
            hashes = self.answers[work.tokens, work.streams, turn]
            hashes.add(row["output_hash"])
            if len(hashes) > 1:
                sys.exit("speculation changed an answer")
        return float(row["decode_tokens_per_s"])

    def measure_cold(self, model: Path, command: list[object], work: Work, turn: int) -> float:
        evict(model)
        return self.measure(command, work, turn)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=absolute, metavar="GGUF")
    parser.add_argument("--sluice", type=absolute, required=True, help="the binary")
    parser.add_argument("--llama", type=absolute, help="the folder of llama.cpp's llama-server")
    parser.add_argument("--ik", type=absolute, help="the folder of ik_llama.cpp's llama-server")
    parser.add_argument("--spec-types", nargs="+", default=["ngram-simple", "ngram-mod"], help="the peers' settings to try")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--work", nargs="+", choices=["rewrite", "prose", "streams"], default=["rewrite", "prose", "streams"])
    parser.add_argument("--cap", default="", help="a command that limits the memory of Sluice's server")
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    serve = [*shlex.split(args.cap), args.sluice, "serve", "--model", args.model, "--threads", args.threads]
    serve += ["--listen", "127.0.0.1:{port}", "--nats-listen", "127.0.0.1:{other_port}", "--data-dir", "data"]
    serve += ["--expert-profile", "off", "--pack", "off"]
    own: dict[str, list[object]] = {mode: [*serve, "--speculate", mode] for mode in ["off", "auto"]}
    peers: dict[str, list[object]] = {}
    for name, folder, flags in [("llama.cpp", args.llama, []), ("ik_llama.cpp", args.ik, ["-rtr"])]:
        for kind in args.spec_types if folder else []:
            common = ["-m", args.model, "-t", args.threads, "-c", 2048, "--port", "{port}", "--jinja"]
            peers[f"{name} {kind}"] = [folder / "llama-server", *common, *flags, "--spec-type", kind]

    bench = Bench(args.sluice, defaultdict(set))
    measure = partial(bench.measure_cold, args.model) if args.cap else bench.measure
    for name in args.work:
        commands = own | peers if name == "rewrite" else own
        measures: dict[str, Measure] = {key: partial(measure, command, workloads()[name]) for key, command in commands.items()}
        compare(f"{args.model.name}: {name}", measures, args.rounds, baseline="off")


if __name__ == "__main__":
    main()
