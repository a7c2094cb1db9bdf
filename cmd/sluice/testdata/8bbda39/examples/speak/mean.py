"""A stage that gives the mean of an answer's hidden states, as little-endian float32.

sluice serve --pipeline examples/speak/mean.yaml
python3 examples/speak/mean.py
sluice submit --json "Why is the sky blue?" | jq -r .data | base64 -d | od -f
"""

import asyncio
import struct
import sys
from collections.abc import AsyncIterator

from worker import Frame, serve


async def mean(inputs: AsyncIterator[Frame], figures: Frame) -> AsyncIterator[tuple[str, bytes]]:
    states: list[tuple[float, ...]] = []
    async for frame in inputs:
        states += frame["hidden"]  # one for each of frame["tokens"]
        yield frame["text"], b""
    means = [sum(column) / len(states) for column in zip(*states, strict=True)]
    figures["hidden_states"] = len(states)
    yield "", struct.pack(f"<{len(means)}f", *means)


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1] if len(sys.argv) > 1 else "nats://127.0.0.1:4222", "mean", mean))
