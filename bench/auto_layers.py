#!/usr/bin/env python3
"""Takes workers with --layers auto through a join, a pause, a restart and a loss, while one job is asked again and again.

    bench/auto_layers.py --sluice ./sluice granite-q8_0.gguf

For each event it prints the division, the workers that loaded layers, and the longest time that an answer took. It fails if any
answer is missing or differs. It needs Linux, and its memory sizes suit a model of about 1.4 GB.
"""

import argparse
import json
import re
import signal
import subprocess
import sys
import time
import urllib.request
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from compare import absolute
from split import START_SECONDS, Pipeline

WORKERS = {"a": (1500, 2), "b": (1100, 1), "c": (500, 1)}  # MiB and threads
JOB = {"prompt": "The river", "temperature": 0, "max_tokens": 16}


def flags_of(name: str, timeout: int) -> list[str]:
    mib, threads = WORKERS[name]
    return f"--layers auto --replica {name} --memory {mib}MiB --threads {threads} --rejoin-timeout {timeout}s".split()


class Trial:
    def __init__(self, stack: ExitStack, args: argparse.Namespace) -> None:
        self.timeout = args.rejoin_timeout
        self.pipeline = Pipeline(stack, args, [flags_of(name, self.timeout) for name in "ab"], [])
        self.workers = dict(zip("ab", list(self.pipeline.logs)[1:], strict=True))
        self.loads: dict[subprocess.Popen[bytes], int] = {}
        self.text = self.ask()

    def start(self, name: str) -> None:
        p = self.pipeline
        p.start(p.sluice, "worker", "--nats", p.nats, "--model", p.model, *flags_of(name, self.timeout))
        self.workers[name] = list(p.logs)[-1]

    def kill(self, name: str) -> None:
        self.report_worker(name)
        self.workers.pop(name).kill()

    def pause(self, name: str) -> None:
        self.workers[name].send_signal(signal.SIGSTOP)
        time.sleep(4)
        self.workers[name].send_signal(signal.SIGCONT)

    def restart(self, name: str) -> None:
        self.kill(name)
        self.start(name)

    def ask(self) -> str:
        request = urllib.request.Request(self.pipeline.http + "/v1/completions", json.dumps(JOB).encode())
        request.add_header("Content-Type", "application/json")
        with urllib.request.urlopen(request, timeout=START_SECONDS) as answer:
            return str(json.load(answer)["choices"][0]["text"])

    def division(self) -> dict[str, str]:
        rows = self.pipeline.get("/v1/stats")["workers"]
        return {w["replica"]: w["layers"] for w in rows if "layers" in w and "state" not in w}

    def lines(self, name: str, message: str) -> list[dict[str, Any]]:
        log = self.pipeline.logs[self.workers[name]].read_text()
        return [json.loads(line) for line in log.splitlines() if f'"msg":"{message}"' in line]

    def observe(self, event: str, cause: Callable[[], None]) -> None:
        """Asks until all workers serve."""
        cause()
        longest, deadline = 0.0, time.monotonic() + START_SECONDS
        while not longest or self.division().keys() != self.workers.keys():
            began = time.monotonic()
            if self.ask() != self.text or began > deadline:
                sys.exit(f"after {event}, an answer differs, or the division stays {self.division()}")
            longest = max(longest, time.monotonic() - began)
        loads = {process: len(self.lines(name, "loaded the layers")) for name, process in self.workers.items()}
        loaded = [name for name, process in self.workers.items() if loads[process] != self.loads.get(process)]
        self.loads = loads
        parts = ", ".join(f"{name} {layers}" for name, layers in self.division().items())
        print(f"{event:16} {parts:28} loaded: {' '.join(loaded) or 'none':6} longest answer: {longest:.1f} s", flush=True)

    def report_worker(self, name: str) -> None:
        status = Path(f"/proc/{self.workers[name].pid}/status").read_text()
        peak = int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) // 1024
        offer = self.lines(name, "offering this worker for layers")[0]
        print(
            f"  {name}: --threads {offer['threads']} measured {offer['speed']}, and it took at most {peak} of {WORKERS[name][0]} MiB"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", type=absolute, metavar="GGUF")
    parser.add_argument("--sluice", type=absolute, required=True, help="the binary")
    parser.add_argument("--rejoin-timeout", type=int, default=10, metavar="SECONDS")
    parser.add_argument("--flags", default="", help=argparse.SUPPRESS)
    with ExitStack() as stack:
        trial = Trial(stack, parser.parse_args())
        trial.observe("a and b start", lambda: None)
        trial.observe("c joins", lambda: trial.start("c"))
        trial.observe("b pauses for 4 s", lambda: trial.pause("b"))
        trial.observe("b restarts", lambda: trial.restart("b"))
        trial.observe("c dies", lambda: trial.kill("c"))
        for name in trial.workers:
            trial.report_worker(name)


if __name__ == "__main__":
    main()
