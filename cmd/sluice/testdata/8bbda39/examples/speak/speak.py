"""A stage that speaks its input with espeak-ng, each sentence as soon as it is whole.

sluice serve --pipeline examples/speak/pipeline.yaml
python3 examples/speak/speak.py
sluice submit --json "Why is the sky blue?" | jq -r .data | base64 -d > answer.wav
"""

import asyncio
import re
import sys
from collections.abc import AsyncIterator

from worker import Frame, serve

WAV_HEADER_BYTES = 44
PIECE_BYTES = 256 * 1024  # a message holds 1 MiB at most
# The end of a sentence, or of a long stretch without one.
SENTENCE = re.compile(r".{0,999}?(?:[.!?]\s|\n)|.{1000}", re.DOTALL)


async def sentences(inputs: AsyncIterator[Frame]) -> AsyncIterator[str]:
    pending = ""
    async for frame in inputs:
        pending += frame["text"]
        while match := SENTENCE.match(pending):
            yield match[0]
            pending = pending[match.end() :]
    if pending:
        yield pending


async def synthesize(sentence: str) -> bytes:
    """Return a WAV file of 16-bit mono sound. Its header leaves the length open."""
    pipe = asyncio.subprocess.PIPE
    espeak = await asyncio.create_subprocess_exec("espeak-ng", "--stdout", stdin=pipe, stdout=pipe)
    wav, _ = await espeak.communicate(sentence.encode() + b"\n")
    if espeak.returncode:
        raise RuntimeError(f"espeak-ng ended with status {espeak.returncode}")
    return wav


async def speak(inputs: AsyncIterator[Frame], figures: Frame) -> AsyncIterator[tuple[str, bytes]]:
    """Yield each sentence and its sound. Joined, the pieces of sound are one WAV file."""
    frames = 0
    async for sentence in sentences(inputs):
        yield sentence, b""
        wav = await synthesize(sentence)
        if len(wav) <= WAV_HEADER_BYTES:
            continue
        for start in range(WAV_HEADER_BYTES if frames else 0, len(wav), PIECE_BYTES):
            yield "", wav[start : start + PIECE_BYTES]
        frames += (len(wav) - WAV_HEADER_BYTES) // 2
        rate = int.from_bytes(wav[24:28], "little")
        figures["audio_frames"] = {"value": frames}
        figures["audio_duration_s"] = {"value": frames / rate}
        figures["sample_rate"] = {"value": rate, "merge": "first"}


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1] if len(sys.argv) > 1 else "nats://127.0.0.1:4222", "speak", speak))
