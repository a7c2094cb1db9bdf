"""Puts a file of prompts on Sluice's durable queue, and prints one result to a line, in order.

    pip install nats-py
    python submit.py prompts.txt > results.jsonl

It can be stopped and run again: ids come from the prompts, and a job that has its answer does
not run again. One that failed does, and so does one that another model answered.
"""

import argparse
import asyncio
import contextlib
import hashlib
import json
import secrets
import sys
from collections import Counter
from pathlib import Path
from typing import Any

import nats
from nats.aio.client import Client
from nats.aio.msg import Msg

Json = dict[str, Any]
PIECE_BYTES = 512 * 1024  # a message holds 1 MiB at most


def read_jobs(path: Path, max_tokens: int) -> list[Json]:
    seen: Counter[str] = Counter()
    jobs = []
    for line in path.read_text(encoding="utf-8-sig").split("\n"):
        if prompt := line.strip():
            digest = hashlib.sha256(f"{max_tokens} {prompt}".encode()).hexdigest()[:24]
            seen[digest] += 1
            name = f"py-{digest}-{seen[digest]}"
            jobs.append({"id": name, "prompt": prompt, "max_tokens": max_tokens})
    return jobs


async def queue_in_pieces(conn: Client, prefix: str, job: bytes) -> Msg:
    """Returns the answer to the last piece, or the refusal of an earlier one."""
    upload = {"Sluice-Upload": secrets.token_hex(16), "Sluice-Size": str(len(job)), "Sluice-Queue": "true"}
    for offset in range(0, len(job), PIECE_BYTES):
        piece, headers = job[offset : offset + PIECE_BYTES], {**upload, "Sluice-Offset": str(offset)}
        reply = await conn.request(f"{prefix}.jobs", piece, timeout=30, headers=headers)
        if json.loads(reply.data).get("type") != "ack":
            break
    return reply


async def ask(conn: Client, subject: str, body: Json) -> bytes:
    """Asks until the answer is no refusal, which waits out an outage and a full queue."""
    data = json.dumps(body).encode()
    while True:
        try:
            if len(data) > PIECE_BYTES:
                reply = await queue_in_pieces(conn, subject.removesuffix(".queue"), data)
            else:
                reply = await conn.request(subject, data, timeout=5)
            problem = json.loads(reply.data).get("error") if subject.endswith(".queue") else None
            problem = problem or (reply.headers or {}).get("Sluice-Error")
        except (nats.errors.NoRespondersError, nats.errors.TimeoutError) as error:
            problem = error
        if problem == "not_found":
            sys.exit(f"{body} has expired")
        if isinstance(problem, dict) and problem.get("retryable") is False:
            sys.exit(f"{body['id']}: {problem['message']}")
        if not problem:
            return bytes(reply.data)
        print(f"{subject}: {problem}; trying again", file=sys.stderr)
        await asyncio.sleep(1)


async def send(conn: Client, prefix: str, job: Json) -> int:
    """Sends the job if it has to run, and returns the sequence of the try to wait for."""
    known = json.loads(await ask(conn, f"{prefix}.result", {"id": job["id"]}))
    if known.get("status") == "not_found" or known.get("rerun"):
        return int(json.loads(await ask(conn, f"{prefix}.queue", job))["seq"])
    return int(known.get("sequence", 0))


def needs_sending(reply: Json, since: int) -> bool:
    if reply.get("status") == "not_found" or reply.get("error", {}).get("code") == "job_lost":
        return True
    receipt = reply.get("queue", {})
    return bool(reply.get("rerun") and receipt.get("through", receipt["sequence"]) < since)


async def collect(conn: Client, prefix: str, job: Json, since: int) -> Json:
    # The announcement only ends the wait. The stored result is what counts.
    announcements = await conn.subscribe(f"{prefix}.results.{job['id']}")
    while True:
        result = json.loads(await ask(conn, f"{prefix}.result", {"id": job["id"]}))
        if needs_sending(result, since):
            print(f"{job['id']} was lost or has expired; sending it again", file=sys.stderr)
            since = await send(conn, prefix, job)
        elif "status" not in result:
            break
        with contextlib.suppress(nats.errors.TimeoutError):
            await announcements.next_msg(timeout=2)
    await announcements.unsubscribe()
    if ref := result.get("ref"):  # too large for one message
        queries = [{"ref": ref["name"], "piece": piece} for piece in range(ref["pieces"])]
        result = json.loads(b"".join([await ask(conn, f"{prefix}.result", q) for q in queries]))
    return dict(result)


async def main() -> int:
    parser = argparse.ArgumentParser(description="Run one prompt to a line through the queue.")
    parser.add_argument("prompts", type=Path)
    parser.add_argument("--nats", default="nats://127.0.0.1:4222")
    parser.add_argument("--prefix", default="sluice")
    parser.add_argument("--max-tokens", type=int, default=128)
    args = parser.parse_args()

    jobs = read_jobs(args.prompts, args.max_tokens)
    conn = await nats.connect(args.nats, max_reconnect_attempts=-1)
    tries = [await send(conn, args.prefix, job) for job in jobs]
    failed = False
    for done, job in enumerate(jobs, start=1):
        result = await collect(conn, args.prefix, job, tries[done - 1])
        failed |= "error" in result
        print(json.dumps(result), flush=True)
        print(f"{done} of {len(jobs)}", file=sys.stderr)
    await conn.close()
    return int(failed)


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
