"""The worker's side of Sluice's NATS protocol, as docs/stages.md describes it."""

import asyncio
import json
import struct
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any

import nats
from nats.aio.msg import Msg

Frame = dict[str, Any]
# A stage turns frames into pieces of text and data, and may fill in its figures.
Stage = Callable[[AsyncIterator[Frame], Frame], AsyncIterator[tuple[str, bytes]]]
# The rest of the answer passes by the stage, which may change or remove these fields of the frame that it holds.
# Those in BEFORE_TEXT leave ahead of the stage's own output, and all others when it asks for its next frame.
BEFORE_TEXT = ("prompt_logprobs", "reasoning_content")
PASSED_ON = (*BEFORE_TEXT, "tool_call_deltas", "tool_calls", "tokens", "logprobs")


def decode(message: bytes) -> Frame:
    """Return a frame that has "text", "tokens" and "hidden", the tokens' hidden states if any."""
    line, _, data = message.partition(b"\n")
    frame: Frame = {"text": "", "tokens": [], "hidden": [], **json.loads(line)}
    if size := frame.get("hidden_size"):
        frame["hidden"] = list(struct.iter_unpack(f"<{size}f", data[: 4 * size * len(frame["tokens"])]))
    return frame


async def serve(url: str, name: str, stage: Stage, prefix: str = "sluice") -> None:
    """Run a stage until the process ends."""
    nc = await nats.connect(url, max_reconnect_attempts=-1, reconnect_time_wait=1)
    inbox = uuid.uuid4().hex
    attempts: dict[str, tuple[asyncio.Task[None], asyncio.Queue[Frame]]] = {}
    pieces: dict[str, asyncio.Queue[tuple[int, bytes]]] = {}  # of the jobs that are being fetched
    working: dict[str, int] = {}  # those that do not wait for input, with their progress
    heard: dict[str, float] = {}  # when each orchestrator last spoke

    async def send(to: str, frame: Frame, data: bytes = b"") -> None:
        whole = {"v": 1, "sent_ns": time.time_ns(), **frame}
        line = json.dumps(whole, ensure_ascii=False, separators=(",", ":"))
        await nc.publish(f"{prefix}.internal.inbox.{to}", line.encode() + b"\n" + data)

    async def run(first: Frame, frames: asyncio.Queue[Frame]) -> None:
        attempt, me, task = first["attempt"], first["to"], first["task"]
        route = [hop["inbox"] for hop in task["route"]]
        ids = {"job": first["job"], "attempt": attempt}
        report: Frame = {"stage_id": me, "started_ns": time.time_ns(), "output_units": 0, "figures": {}}
        reports: list[Frame] = []
        out: Frame = {**ids, "kind": "data", "to": me + 1, "seq": 0}
        held: Frame = {}  # the frame that the stage has
        # Fragments must not reach a later stage that has not asked for them.
        withheld = [] if task["route"][me].get("tool_call_deltas") else ["tool_call_deltas"]

        async def emit(fields: Frame, data: bytes = b"") -> None:
            await send(route[me + 1], {**out, **fields}, data)
            out["seq"] += 1
            working[attempt] = time.time_ns()

        async def pass_on(keys: tuple[str, ...]) -> None:
            fields = {key: held.pop(key) for key in keys if held.get(key) and key not in withheld}
            if fields:
                await emit(fields)

        async def fetch(size: int) -> Frame:
            """Return the fields of the job that the task lacks."""
            fields = bytearray()
            arrived = pieces[attempt] = asyncio.Queue()
            await send(route[-1], {**ids, "kind": "fetch", "to": me})
            working.pop(attempt, None)
            for expected in range(size):
                seq, data = await arrived.get()
                if seq != expected:
                    raise ConnectionError("a piece of the job is missing")
                fields += data
                if len(fields) == size:
                    break
            return dict(json.loads(fields))

        async def inputs() -> AsyncIterator[Frame]:
            nonlocal held
            for seq in range(2**31):
                working.pop(attempt, None)
                frame = await frames.get()
                working[attempt] = time.time_ns()
                if frame["seq"] != seq:
                    raise ConnectionError("a frame is missing")
                if frame.get("ack"):
                    await send(route[me - 1], {**ids, "kind": "ack", "to": me - 1, "seq": seq})
                held = frame if me else {**frame, "text": task["job"].get("prompt", "")}
                yield held
                await pass_on(PASSED_ON)
                if frame.get("end"):
                    reports.extend(frame.get("reports", []))
                    return

        try:
            unread = task["route"][me + 1].get("omit", [])
            job = {name: value for name, value in task["job"].items() if name not in unread}
            await emit({"task": {**task, "job": job}})  # alone, since a large call needs a whole message
            if size := task["route"][me].get("fetch_bytes"):
                task["job"] |= await fetch(size)
            async for text, data in stage(inputs(), report["figures"]):
                await pass_on(BEFORE_TEXT)
                await emit({"text": text}, data)
                report["output_units"] += 1
            report["ended_ns"] = time.time_ns()
            await emit({"end": True, "reports": [*reports, report]})
        except Exception as error:  # noqa: BLE001 - whatever it is, only this job fails
            code = "lost" if isinstance(error, ConnectionError) else "stage_failed"
            failure = {"code": code, "message": f"{name}: {error}"}
            await send(route[-1], {**ids, "kind": "fail", "to": me, "error": failure})

    async def on_frame(message: Msg) -> None:
        frame = decode(message.data)
        kind, attempt = frame["kind"], frame.get("attempt", "")
        if kind == "clock":
            await send(frame["from"], {"kind": "clock", "from": inbox, "echo_ns": frame["sent_ns"]})
        if kind == "data" and frame["seq"] == 0:
            frames: asyncio.Queue[Frame] = asyncio.Queue()
            attempts[attempt] = asyncio.create_task(run(frame, frames)), frames
            heard[attempt.partition("-")[0]] = time.monotonic()
        if kind == "data" and attempt in attempts:
            attempts[attempt][1].put_nowait(frame)
        if kind == "piece" and attempt in pieces:
            pieces[attempt].put_nowait((frame["seq"], message.data.partition(b"\n")[2]))
        if kind == "cancel" and attempt in attempts:
            attempts[attempt][0].cancel()

    async def on_beat(message: Msg) -> None:
        heard[json.loads(message.data)["inbox"]] = time.monotonic()

    await nc.subscribe(f"{prefix}.internal.inbox.{inbox}", cb=on_frame)
    await nc.subscribe(f"{prefix}.internal.orchestrators", cb=on_beat)
    while True:
        for attempt, (running, _) in list(attempts.items()):
            if running.done() or time.monotonic() - heard[attempt.partition("-")[0]] > 5:
                running.cancel()
                del attempts[attempt]
                pieces.pop(attempt, None)
                working.pop(attempt, None)
        waiting = [attempt for attempt in attempts if attempt not in working]
        state = {"stage": name, "capacity": 16, "fetches": True, "working": working, "waiting": waiting}
        hello = {"v": 1, "inbox": inbox, "replica": f"{name}-{inbox[:6]}", "stages": [state]}
        await nc.publish(f"{prefix}.internal.workers", json.dumps(hello).encode())
        await asyncio.sleep(0.4)
